#pragma once

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <algorithm>
#include <caf/deserializer.hpp>
#include <caf/error.hpp>
#include <caf/sec.hpp>
#include <caf/serializer.hpp>
#include <cstring>
#include <memory>
#include <span>

#include "base/error.hpp"
#include "base/units.hpp"

namespace troupe {

inline constexpr size_t max_packet_bytes = 60 * MiB;

// A Cap'n Proto message as CAF carries it: immutable, word-aligned and shared between copies.
// Bytes from outside are checked for bounds on arrival. A field of the wrong type still throws when it is read.
template <class Root>
class Packet {
 public:
  Packet() = default;

  // `fill` takes a Root::Builder.
  static Packet make(const auto& fill) {
    capnp::MallocMessageBuilder builder(first_segment_words);
    fill(builder.initRoot<Root>());
    return Packet(capnp::messageToFlatArray(builder));
  }

  static Packet copy_of(typename Root::Reader root) {
    capnp::MallocMessageBuilder builder;
    builder.setRoot(root);
    return Packet(capnp::messageToFlatArray(builder));
  }

  static Result<Packet> parse(std::span<const char> bytes) {
    auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
    std::memcpy(words.asBytes().begin(), bytes.data(), words.asBytes().size());
    return checked(std::move(words));
  }

  // An empty packet reads as a message of defaults.
  typename Root::Reader operator*() const { return message_ ? message_->root : typename Root::Reader(); }
  std::span<const char> bytes() const {
    if (!message_) return {};
    return {message_->words.asChars().begin(), message_->words.asChars().size()};
  }

  // Packets that were built in the same way from the same values are equal.
  bool operator==(const Packet& other) const { return std::ranges::equal(bytes(), other.bytes()); }

  friend caf::error inspect(caf::serializer& sink, Packet& packet) {
    const auto bytes = packet.bytes();
    auto words = static_cast<uint32_t>(bytes.size() / sizeof(capnp::word));
    if (auto error = sink.apply(words)) return error;
    return sink.apply_raw(bytes.size(), const_cast<char*>(bytes.data()));
  }

  friend caf::error inspect(caf::deserializer& source, Packet& packet) {
    uint32_t count = 0;
    if (auto error = source.apply(count)) return error;
    packet = {};
    if (count == 0) return caf::none;
    if (count > max_packet_bytes / sizeof(capnp::word)) return caf::sec::invalid_argument;
    auto words = kj::heapArray<capnp::word>(count);
    if (auto error = source.apply_raw(words.asBytes().size(), words.begin())) return error;
    auto parsed = checked(std::move(words));
    if (!parsed) return caf::sec::invalid_argument;
    packet = std::move(*parsed);
    return caf::none;
  }

 private:
  static constexpr unsigned first_segment_words = 64;

  struct Message {
    // No traversal limit: a packet may be read many times, and checked() has bounded what one reading costs.
    explicit Message(kj::Array<capnp::word> flat)
        : words(std::move(flat)),
          reader(words, {.traversalLimitInWords = kj::maxValue}),
          root(reader.getRoot<Root>()) {}

    kj::Array<capnp::word> words;
    capnp::FlatArrayMessageReader reader;
    typename Root::Reader root;
  };

  explicit Packet(kj::Array<capnp::word> words) : message_(std::make_shared<Message>(std::move(words))) {}

  static Result<Packet> checked(kj::Array<capnp::word> words) {
    try {
      capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 2 * words.size()});
      reader.getRoot<Root>().totalSize();
      return Packet(std::move(words));
    } catch (const kj::Exception& error) {
      return bad_input("not a Cap'n Proto message: ", error.getDescription().cStr());
    }
  }

  std::shared_ptr<const Message> message_;
};

}  // namespace troupe
