#include "tests/admin/fake_controller.hpp"
#include "tests/api/http_client.hpp"

namespace troupe {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;

class AdminApi : public testing::Test {
 protected:
  test::Response send(const char* method, const std::string& path, const std::string& body = "",
                      const std::string& headers = "Authorization: Bearer sesame\r\n") const {
    test::HttpClient client(controller.port);
    client.request(method, path, body, headers);
    return client.read_response();
  }

  template <class Kind>
  Kind command_from(const char* method, const std::string& path, const std::string& body = "") {
    EXPECT_EQ(send(method, path, body).status, 200) << path;
    return controller.last<Kind>();
  }

  test::FakeController controller;
};

TEST_F(AdminApi, NothingIsServedWithoutTheExactToken) {
  for (const std::string value : {"", "Bearer", "Bearer sesam", "Bearer sesame1", "Bearer Sesame", "Digest sesame"}) {
    for (const char* path : {"/v1/down", "/v1/status", "/absent"}) {
      EXPECT_EQ(send("POST", path, "", value.empty() ? "" : "Authorization: " + value + "\r\n").status, 401) << value;
    }
  }
  EXPECT_TRUE(controller.commands().empty());
  EXPECT_EQ(send("GET", "/v1/status", "", "authorization: bearer sesame\r\n").status, 200);
  EXPECT_THAT(serve_admin(-1, "", {}), test::FailsWith("token is empty"));
}

TEST_F(AdminApi, TheDashboardsFilesNeedNoTokenAndReachNoHandler) {
  EXPECT_THAT(send("GET", "/", "", "").body, HasSubstr("<title>Troupe</title>"));
  EXPECT_EQ(send("GET", "/dashboard.js", "", "").status, 200);
  EXPECT_EQ(send("POST", "/", "", "").status, 401);
  EXPECT_EQ(send("GET", "/dashboard.cpp", "", "").status, 401);
  EXPECT_EQ(send("GET", "/v1/status?measures=true", "", "").status, 401);
  EXPECT_TRUE(controller.commands().empty());
}

TEST_F(AdminApi, EachRouteBecomesItsCommand) {
  using namespace admin;
  EXPECT_FALSE(command_from<Overview>("GET", "/v1/status").with_measures);
  EXPECT_TRUE(command_from<Overview>("GET", "/v1/status?measures=true").with_measures);
  command_from<Actors>("GET", "/v1/actors");
  EXPECT_EQ(command_from<Inspect>("GET", "/v1/actors/decode%2D0").actor, "decode-0");
  EXPECT_EQ(command_from<Inspect>("GET", "/v1/actors/logs").actor, "logs");
  EXPECT_EQ(command_from<Trace>("GET", "/v1/traces/r1").request, "r1");
  EXPECT_THAT(command_from<Logs>("GET", "/v1/actors/a/logs"), FieldsAre("a", 50, std::nullopt));
  EXPECT_THAT(command_from<Logs>("GET", "/v1/actors/a/logs?lines=7&cursor=9"), FieldsAre("a", 7, 9));
  EXPECT_THAT(command_from<Scale>("POST", "/v1/scale", R"({"pool": "p", "replicas": 3})"), FieldsAre("p", 3));
  EXPECT_EQ(command_from<Drain>("POST", "/v1/drain", R"({"actor": "a"})").actor, "a");
  EXPECT_EQ(command_from<Resume>("POST", "/v1/resume", R"({"actor": "b"})").actor, "b");
  EXPECT_THAT(command_from<Move>("POST", "/v1/move", R"({"actor": "a", "pool": "p"})"), FieldsAre("a", "p"));
  EXPECT_THAT(command_from<Apply>("POST", "/v1/apply", R"({"path": "/c", "text": "t"})"), FieldsAre("/c", "t", false));
  EXPECT_THAT(command_from<Apply>("POST", "/v1/apply", R"({"path": "/c", "text_hex": "fffe", "dry_run": true})"),
              FieldsAre("/c", "\xff\xfe", true));
  command_from<Down>("POST", "/v1/down");
  command_from<CacheStats>("GET", "/v1/cache");
  EXPECT_EQ(command_from<ClearCache>("POST", "/v1/cache/clear").tenant, std::nullopt);
  EXPECT_EQ(command_from<ClearCache>("POST", "/v1/cache/clear", R"({"tenant": "t"})").tenant, "t");
  EXPECT_THAT(command_from<ProbeFabric>("POST", "/v1/fabric/probe", R"({"from": "a", "to": "b"})"),
              FieldsAre("a", "b"));
}

TEST_F(AdminApi, AMalformedRequestIsNamedAndReachesNoHandler) {
  const std::vector<std::tuple<const char*, const char*, const char*, int, const char*>> cases = {
      {"GET", "/v1/down", "", 405, "takes POST"},
      {"POST", "/v1/status", "", 405, "takes GET"},
      {"GET", "/v1/actors/", "", 404, "nothing at"},
      {"GET", "/v1/actors/..%2Fa/logs", "", 404, "nothing at"},
      {"GET", "/v1/actors/a/logs?lines=-1", "", 400, "lines=-1"},
      {"GET", "/v1/actors/a/logs?lines=100001", "", 400, "up to 100000"},
      {"POST", "/v1/scale", "{", 400, "JSON"},
      {"POST", "/v1/scale", R"({"pool": "p"})", 400, "replicas"},
      {"POST", "/v1/scale", R"({"pool": "p", "replicas": -1})", 400, "replicas"},
      {"GET", "/v1/cache/clear", "", 405, "takes POST"},
      {"POST", "/v1/cache/clear", R"({"tenant": ""})", 400, "cannot be empty"},
      {"POST", "/v1/cache/clear", R"({"tennant": "t"})", 400, "unknown field 'tennant'"},
      {"POST", "/v1/fabric/probe", R"({"from": "a"})", 400, "to"},
      {"POST", "/v1/drain", R"({"actor": 1})", 400, "actor"},
      {"POST", "/v1/apply", R"({"path": "c", "text": ""})", 400, "absolute"},
      {"POST", "/v1/apply", R"({"path": "/c", "text_hex": "abc"})", 400, "hexadecimal"},
      {"POST", "/v1/apply", R"({"path": "/c", "text": "", "dryrun": true})", 400, "unknown field 'dryrun'"},
  };
  for (const auto& [method, path, body, status, message] : cases) {
    const test::Response response = send(method, path, body);
    EXPECT_EQ(response.status, status) << path << body;
    EXPECT_THAT(response.body, HasSubstr(message));
  }
  EXPECT_TRUE(controller.commands().empty());
}

TEST_F(AdminApi, ReportsAreServedWhileAChangeWaits) {
  test::Mailbox<admin::Reply> replies;
  controller.handle_with([&](const admin::Command&, const admin::Reply& reply) { replies.put(reply); });
  test::HttpClient waiting(controller.port);
  waiting.request("POST", "/v1/down", "", "Authorization: Bearer sesame\r\n");
  const admin::Reply finish = replies.take();

  controller.answer_with(Json::array());
  EXPECT_EQ(send("GET", "/v1/actors").body, "[]");
  finish(Json{{"done", true}});
  EXPECT_EQ(waiting.read_response().body, R"({"done":true})");
}

}  // namespace
}  // namespace troupe
