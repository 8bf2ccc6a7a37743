#include "actors/controller/answer_json.hpp"

#include <capnp/dynamic.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "actors/wire.hpp"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::string snake_case(kj::StringPtr camel_case) {
  std::string name;
  for (const unsigned char letter : camel_case) {
    if (std::isupper(letter)) name += '_';
    name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

// As deep as the schema, which has no recursive type.
Json convert(const capnp::DynamicValue::Reader& value) {
  switch (value.getType()) {
    case capnp::DynamicValue::BOOL:
      return value.as<bool>();
    case capnp::DynamicValue::INT:
      return value.as<int64_t>();
    case capnp::DynamicValue::UINT:
      return value.as<uint64_t>();
    case capnp::DynamicValue::FLOAT:
      return value.as<double>();
    case capnp::DynamicValue::TEXT: {
      const auto text = value.as<capnp::Text>();
      return text.size() == 0 ? Json() : Json(std::string(text));
    }
    case capnp::DynamicValue::ENUM: {
      const auto number = value.as<capnp::DynamicEnum>().getRaw();
      const auto names = value.as<capnp::DynamicEnum>().getSchema().getEnumerants();
      return number < names.size() ? Json(snake_case(names[number].getProto().getName())) : Json(number);
    }
    case capnp::DynamicValue::LIST: {
      Json list = Json::array();
      for (const auto& element : value.as<capnp::DynamicList>()) list.push_back(convert(element));
      return list;
    }
    case capnp::DynamicValue::STRUCT: {
      const auto fields = value.as<capnp::DynamicStruct>();
      Json object = Json::object();
      for (const auto& field : fields.getSchema().getNonUnionFields()) {
        const bool absent = field.getType().isStruct() && !fields.has(field);
        object[snake_case(field.getProto().getName())] = absent ? Json() : convert(fields.get(field));
      }
      return object;
    }
    default:
      return {};
  }
}

}  // namespace

Result<Json> to_json(const Result<msg::Answer::Reader>& answer) {
  if (!answer) return answer.error();
  if (answer->isError()) return wire::read(answer->getError());
  const auto fields = capnp::toDynamic(*answer);
  KJ_IF_MAYBE (chosen, fields.which()) return convert(fields.get(*chosen));
  return unsupported("the answer is of a kind that this release does not know");
}

}  // namespace troupe
