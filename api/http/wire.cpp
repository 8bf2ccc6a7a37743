// Beast 1.81 asserts on valid input: an empty chunked body whose last line arrives in pieces.
#define BOOST_DISABLE_ASSERTS

#include "api/http/wire.hpp"

#include <algorithm>
#include <boost/beast/core/string.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>

namespace troupe::http {
namespace {

namespace beast = boost::beast;

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    uint8_t byte = 0;
    const bool escape = text[at] == '%' && at + 2 < text.size() &&
                        std::from_chars(&text[at + 1], &text[at + 2] + 1, byte, 16).ptr == &text[at + 2] + 1;
    decoded += escape ? static_cast<char>(byte) : text[at];
    if (escape) at += 2;
  }
  return decoded;
}

class BeastReader final : public RequestReader, private beast::http::basic_parser<true> {
 public:
  explicit BeastReader(const HttpLimits& limits) : limits_(limits) {
    header_limit(static_cast<uint32_t>(limits.header_bytes));
    body_limit(limits.body_bytes);
  }

  std::optional<Refusal> consume(std::string& input) override {
    // Some clients end a body with a line break that its length does not count.
    if (!got_some()) input.erase(0, input.find_first_not_of("\r\n"));
    beast::error_code error;
    size_t used = 0;
    while (!error && !is_done() && used < input.size()) {
      const bool in_headers = !is_header_done();
      const size_t step = put(boost::asio::const_buffer(input.data() + used, input.size() - used), error);
      used += step;
      if (in_headers) header_bytes_ += step;
    }
    input.erase(0, used);
    // Beast bounds neither the sum of headers that arrive line by line, nor chunk headers and trailers.
    if (error == beast::http::error::need_more) {
      error = {};
      if (input.size() > limits_.header_bytes) error = beast::http::error::header_limit;
    }
    if (header_bytes_ > limits_.header_bytes) error = beast::http::error::header_limit;
    return error ? std::optional(refusal_for(error)) : std::nullopt;
  }

  bool has_headers() const override { return is_header_done(); }
  bool complete() const override { return is_done(); }
  HttpRequest& request() override { return request_; }
  Framing framing() const override { return {http11_, keep_alive(), request_.method == "HEAD"}; }
  bool expects_continue() const override {
    return http11_ && beast::iequals(std::string(request_.header("expect")), "100-continue");
  }

 private:
  Refusal refusal_for(beast::error_code error) const {
    if (error == beast::http::error::body_limit) {
      return {413, "the request body is larger than " + format_size(limits_.body_bytes)};
    }
    if (error == beast::http::error::header_limit) {
      return {431, "the request headers are larger than " + format_size(limits_.header_bytes)};
    }
    return {400, "the request is not valid HTTP/1.1: " + error.message()};
  }

  void on_request_impl(beast::http::verb /*verb*/, beast::string_view method, beast::string_view target, int version,
                       beast::error_code& /*error*/) override {
    const std::string_view whole = target;
    const size_t mark = whole.find('?');
    request_.method = std::string_view(method);
    request_.path = percent_decoded(whole.substr(0, mark));
    if (mark != std::string_view::npos) request_.query = whole.substr(mark + 1);
    http11_ = version >= 11;
  }

  void on_field_impl(beast::http::field field, beast::string_view name, beast::string_view value,
                     beast::error_code& error) override {
    if (is_header_done()) return;  // a trailer
    // Beast would take any other coding for "no body", and so the body for the next request.
    if (field == beast::http::field::transfer_encoding && !beast::iequals(value, "chunked")) {
      error = beast::http::error::bad_transfer_encoding;
    }
    std::string lower_case(name);
    std::ranges::transform(lower_case, lower_case.begin(), [](unsigned char c) { return std::tolower(c); });
    request_.headers.emplace_back(std::move(lower_case), value);
  }

  size_t on_body_impl(beast::string_view bytes, beast::error_code& /*error*/) override {
    request_.body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*remaining*/, beast::string_view bytes, beast::error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int /*status*/, beast::string_view /*reason*/, int /*version*/,
                        beast::error_code& /*error*/) override {}
  void on_header_impl(beast::error_code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, beast::error_code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, beast::string_view /*extensions*/,
                            beast::error_code& /*error*/) override {}
  void on_finish_impl(beast::error_code& /*error*/) override {}

  HttpLimits limits_;
  HttpRequest request_;
  bool http11_ = true;
  size_t header_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RequestReader> RequestReader::create(const HttpLimits& limits) {
  return std::make_unique<BeastReader>(limits);
}

std::string reply_head(const HttpReply& reply, const Framing& framing, std::optional<size_t> length) {
  const auto reason = beast::http::obsolete_reason(static_cast<beast::http::status>(reply.status));
  std::string head = concat("HTTP/1.1 ", reply.status, " ", reason, "\r\n");
  for (const auto& [name, value] : reply.headers) head.append(name).append(": ").append(value).append("\r\n");
  if (length) {
    head += concat("Content-Length: ", *length, "\r\n");
  } else if (framing.http11) {
    head += "Transfer-Encoding: chunked\r\n";
  }
  return head + (framing.keep_alive ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
}

std::string stream_part(std::string_view bytes, const Framing& framing, bool last) {
  if (!framing.http11) return std::string(bytes);
  std::string part = bytes.empty() ? "" : concat(std::hex, bytes.size(), "\r\n", bytes, "\r\n");
  if (last) part += "0\r\n\r\n";
  return part;
}

}  // namespace troupe::http
