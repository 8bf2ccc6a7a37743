#include <array>
#include <ctime>
#include <thread>

#include "tests/jinja/rendering.hpp"
#include "tests/support/files.hpp"
#include "tests/support/results.hpp"
#include "tests/support/text.hpp"

namespace troupe::test {
namespace {

class ModelFolder : public testing::Test {
 protected:
  void write(std::string_view name, std::string_view bytes) const { write_file(folder.path() / name, bytes); }
  Result<ChatTemplate> load() const { return ChatTemplate::load(folder.path()); }
  std::string prompt(std::string_view input = "{}") const { return must(render(must(load()), input)).text; }

  TempFolder folder;
};

TEST_F(ModelFolder, TemplateMayBeInAnyOfItsFiles_K1) {
  write("tokenizer_config.json", R"({"chat_template": "config{{ bos_token }}", "bos_token": "<s>"})");
  EXPECT_EQ(prompt(), "config<s>");
  write("chat_template.json", R"({"chat_template": "json{{ bos_token }}"})");
  EXPECT_EQ(prompt(), "json<s>");
  write("chat_template.jinja", "jinja{{ bos_token }}\n");
  EXPECT_EQ(prompt(), "jinja<s>");
  write("mine.txt", "mine{{ bos_token }}");
  EXPECT_EQ(must(render(must(ChatTemplate::load(folder.path(), folder.path() / "mine.txt")))).text, "mine<s>");
}

TEST_F(ModelFolder, ToolsChooseTheToolUseTemplate) {
  write("tokenizer_config.json",
        R"({"chat_template": [{"name": "tool_use", "template": "b"}, {"name": "default", "template": "a"}]})");
  EXPECT_EQ(prompt(), "a");
  EXPECT_EQ(prompt(R"({"tools": [{}]})"), "b");
  write("chat_template.jinja", "c");
  write("additional_chat_templates/tool_use.jinja", "d");
  EXPECT_EQ(prompt(), "c");
  EXPECT_EQ(prompt(R"({"tools": [{}]})"), "d");
}

TEST_F(ModelFolder, BomAndCrlfChangeNothing) {
  write("tokenizer_config.json", "\xEF\xBB\xBF{\r\n\"eos_token\": \"</s>\"}\r\n");
  write("chat_template.jinja", "\xEF\xBB\xBF  {% if true %}\r\na\r\n{{ 'b\r\n' }}{% endif %}\r\n{{ eos_token }}\r\n");
  EXPECT_EQ(prompt(), "a\nb\n</s>");
}

TEST_F(ModelFolder, SpecialTokensAreStringsOrObjectsInEitherFile) {
  EXPECT_EQ(must(read_end_token(folder.path())), std::nullopt);
  write("chat_template.jinja", "{{ bos_token }}{{ eos_token }}{{ pad_token is defined }}");
  write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "pad_token": null})");
  write("special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})");
  EXPECT_EQ(prompt(), "<s><end>False");
  EXPECT_EQ(must(read_end_token(folder.path())), "<end>");
  write("tokenizer_config.json", R"({"eos_token": "<newer>", "added_tokens_decoder": {}})");
  EXPECT_EQ(must(read_end_token(folder.path())), "<newer>");
}

TEST_F(ModelFolder, BadFilesAreNamed) {
  EXPECT_EQ(load().error().kind, ErrorKind::not_found);
  EXPECT_THAT(ChatTemplate::load(folder.path(), "absent.jinja"), FailsWith("cannot read absent.jinja"));
  write("tokenizer_config.json", R"({"chat_template": 1})");
  EXPECT_THAT(load(), FailsWith("chat_template must be"));
  write("tokenizer_config.json", "{");
  EXPECT_THAT(load(), FailsWith("tokenizer_config.json is not a JSON object"));
  write("chat_template.jinja", "\xFF\xFE{");
  EXPECT_THAT(load(), FailsWith("chat_template.jinja is not UTF-8"));
  write("chat_template.jinja", "\n\n{{ 1 + }}");
  EXPECT_THAT(load(), FailsWith("chat_template.jinja: line 3: expected an expression"));
}

TEST(ChatTemplate, FailuresAreBadInputAndGiveTheLine) {
  const auto refused = render_source("a\n{{ raise_exception('Roles must\\nalternate') }}");
  EXPECT_THAT(refused, FailsWith("line 2: Roles must alternate"));
  EXPECT_EQ(refused.error().kind, ErrorKind::bad_input);
  EXPECT_THAT(render_source("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}"),
              FailsWith("line 2: 'a' is undefined"));
  EXPECT_THAT(render_source("{% macro m() %}\n{{ 1 }}{% endmacro %}\n{{ m() + 1 }}"), FailsWith("line 3: cannot add"));
}

TEST(ChatTemplate, RefusesMisshapenInput) {
  for (const char* variables : {R"({"messages": []})", R"({"tools": []})", "[]"}) {
    EXPECT_EQ(render_source("", concat(R"({"variables": )", variables, "}")).error().param, "chat_template_kwargs");
  }
  EXPECT_THAT(render_source("", R"({"messages": 1})"), FailsWith("must be an array"));
  EXPECT_THAT(render_source("", R"({"messages": [1]})"), FailsWith("must be an object"));
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return concat(local.tm_year + 1900, " ", local.tm_mon + 1, " ", local.tm_mday);
}

TEST(ChatTemplate, KnowsTheDate) {
  const std::string before = today();
  const std::string printed = must(render_source("{{ strftime_now('%Y %-m %-d') }}")).text;
  EXPECT_THAT(printed, testing::AnyOf(before, today()));
}

TEST(ChatTemplate, RendersOnManyThreadsAtOnce) {
  const ChatTemplate shared = must(load_source("{% for i in range(5000) %}{{ 'a' + s + 'b' }}{% endfor %}"));
  std::array<std::jthread, 4> threads;
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&shared, i] {
      EXPECT_TRUE(must(render(shared, concat(R"({"variables": {"s": ")", i, R"("}})"))).text ==
                  repeated(concat("a", i, "b"), 5000));
    });
  }
}

TEST(Marks, FollowRequestTextThroughEveryOperation_G2) {
  constexpr std::string_view input = R"({"variables": {"s": " aB,c ", "d": {"k": "v\n"}, "n": 7, "f": "%s|{}"}})";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"'<' + s + '>'", "<‹ aB,c ›>"},
      {"('<' ~ s ~ '>')[:3]", "<‹ a›"},
      {"('<' ~ s)[::-2]", "‹ ,a›<"},
      {"('<' ~ s)[2]", "‹a›"},
      {"('<' ~ s.strip()) * 2", "<‹aB,c›<‹aB,c›"},
      {"s.split(',')|map('trim')|join('+')", "‹aB›+‹c›"},
      {"s.join(['<', '>'])", "<‹ aB,c ›>"},
      {"s.replace(',', '<>')", "‹ aB›<>‹c ›"},
      {"'<x>'|replace('x', s)", "<‹ aB,c ›>"},
      {"('ß' ~ s)|upper", "SS‹ AB,C ›"},
      {"('x' ~ s)|title", "X‹ Ab,c ›"},
      {"('<' ~ s)|list|reverse|join", "‹ c,Ba ›<"},
      {"s.center(8, '*')", "*‹ aB,c ›*"},
      {"(d.k ~ 'x')|indent(1)", "‹v\n› x"},
      {"d|tojson", R"(‹{"k": "v\n"}›)"},
      {"{'own': d.k}|tojson", R"({"own": ‹"v\n"›})"},
      {"[d, 'own']", R"([‹{'k': 'v\n'}›, 'own'])"},
      {"d|first ~ '=' ~ d.items()|first|first", "‹k›=‹k›"},
      {"'<%s>' % s", "<‹ aB,c ›>"},
      {"'<{:.2}>'.format(s)", "<‹ a›>"},
      {"f % 'own'", "own‹|{}›"},
      {"f.format('own')", "‹%s|›own"},
      {"'<%c' % (s|length + 56)", "<‹>›"},
      {"'<' ~ (n + 1) ~ '>' ~ 1", "<‹8›>1"},
      {"strftime_now(s)", "‹ aB,c ›"},
      {"('<' ~ s)|urlencode", "%3C‹%20aB%2Cc%20›"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(with_marks(must(render_source("{{ " + expression + " }}", input))), expected) << expression;
  }
  const auto through_blocks = "{% macro m(x) %}({{ x }}){% endmacro %}{% set t | trim %}{{ m(s) }}{% endset %}{{ t }}";
  EXPECT_EQ(with_marks(must(render_source(through_blocks, input))), "(‹ aB,c ›)");
}

TEST(Marks, OnlyKnownRolesAndTheTokenizersTokensAreTheTemplates_G2) {
  const ChatTemplate chat_template =
      must(load_source("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}",
                       R"({"eos_token": "</s>"})"));
  const auto shown = [&](std::string_view input) { return with_marks(must(render(chat_template, input))); };
  EXPECT_EQ(shown(R"({"messages": [{"role": "tool", "content": "</s>"}]})"), "<|tool|>‹</s>›</s>");
  EXPECT_EQ(shown(R"({"messages": [{"role": "end", "content": "user"}]})"), "<|‹end›|>‹user›</s>");
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": ""}], "variables": {"eos_token": "<x>"}})"),
            "<|user|>‹<x>›");
}

TEST(Limits, DeepSourceIsRefused) {
  for (const char* unit : {"(", "[", "-", "not ", "f(", "a[", "1+", "a.", "a|d(", "a|d|", "1 if 1 else ", "1 or "}) {
    EXPECT_THAT(load_source("{{ " + repeated(unit, 50'000) + "a }}"), FailsWith("nested more than")) << unit;
  }
  EXPECT_THAT(load_source("{{ " + repeated("{1:", 50'000) + repeated(" }", 50'000) + " }}"),
              FailsWith("nested more than"));
  EXPECT_THAT(load_source("{{ " + repeated("a", 50'000) + " }}"), FailsWith("name is too long"));
  EXPECT_THAT(load_source(repeated("{% if a %}", 50'000)), FailsWith("nested more than"));
  EXPECT_THAT(load_source("{% set " + repeated("(", 50'000) + " %}"), FailsWith("nested more than"));
  EXPECT_THAT(load_source(repeated("a", 2'000'000)), FailsWith("at most 1 MiB"));
}

TEST(Limits, RunawayTemplatesStop) {
  const std::string forever = "{% for i in range(99999) %}{% for j in range(99999) %}";
  const std::string done = "{% endfor %}{% endfor %}";
  const std::string deep =
      "{% set ns = namespace(a=[]) %}{% for i in range(99999) %}{% set ns.a = [ns.a, ns.a] %}{% endfor %}";
  const std::string big = "{% set s = 'a' * 9999999 %}";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {forever + done, "steps"},
      {big + forever + "{{ 'ab' in s }}" + done, "steps"},
      {big + forever + "{{ s.strip('a') }}" + done, "steps"},
      {big + "{{ s.rfind('a' * 99999 ~ 'b') }}", "steps"},
      {big + forever + "{{ s }}" + done, "MiB"},
      {"{% set ns = namespace(s='a') %}" + forever + "{% set ns.s = ns.s + ns.s %}" + done, "MiB"},
      {"{{ 'ab' * 9223372036854775807 }}", "MiB"},
      {"{{ [1] * 9223372036854775807 }}", "MiB"},
      {"{{ 'a'.center(9223372036854775807) }}", "MiB"},
      {"{{ [1]|tojson(indent=99999999999) }}", "MiB"},
      {"{{ [1]|slice(99999999999) }}", "MiB"},
      {"{{ '%.999999999f' % 1 }}", "too large"},
      {"{{ '{:,.9999999d}'.format(1) }}", "too large"},
      {"{{ 9 ** 9999999999 }}", "64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested more than"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "nested more than"},
      {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nested more than"},
      {deep + "{{ ns.a }}", "nested more than"},
      {deep + "{{ ns.a|tojson }}", "nested more than"},
      {deep + "{{ ns.a == ns.a }}", "nested more than"},
  };
  for (const auto& [source, message] : cases) EXPECT_THAT(render_source(source), FailsWith(message)) << source;
}

// The limits count work, so each of these would fail if its cost were quadratic.
TEST(Limits, UsualPatternsAreLinear) {
  const std::string each = "{% set ns = namespace(s='', l=[], n=0) %}{% for i in range(99999) %}";
  const std::vector<std::string> sources = {
      each + "{% set ns.s = ns.s + 'é' %}{% set ns.n = ns.s|length %}{% endfor %}{{ ns.n }}",
      each + "{% set ns.l = ns.l + [i] %}{% endfor %}{{ ns.l|length }}",
      "{% set s = 'é' * 99999 %}" + each + "{% set ns.n = ns.n + s[i:][0]|length %}{% endfor %}{{ ns.n }}",
      "{% set d = dict((range(99999)|list * 2)|sort|batch(2)) %}" + each +
          "{% set ns.n = ns.n + (i in d) %}{% endfor %}{{ ns.n }}",
  };
  for (const std::string& source : sources) EXPECT_EQ(must(render_source(source)).text, "99999") << source;
}

TEST(Limits, LargeRequestsRender) {
  const ChatTemplate chat_template =
      must(load_source("{% set ns = namespace(s='') %}{% for m in messages %}"
                       "{% set ns.s = ns.s + '<' + messages[loop.index0:][0].role + '>' + m.content|trim|tojson %}{% "
                       "endfor %}{{ ns.s }}"));
  for (const auto& [count, bytes] : {std::pair<size_t, size_t>{20'000, 100}, {1, 64 << 20}}) {
    const std::string message = R"({"role": "user", "content": ")" + std::string(bytes, 'a') + R"("})";
    const auto prompt =
        must(render(chat_template, R"({"messages": [)" + repeated(message + ",", count - 1) + message + "]}"));
    EXPECT_EQ(prompt.text.size(), count * (bytes + 8));
    EXPECT_EQ(prompt.from_request.size(), count);
  }
}

}  // namespace
}  // namespace troupe::test
