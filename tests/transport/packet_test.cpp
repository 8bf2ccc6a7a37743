#include "transport/packet.hpp"

#include <capnp/schema.capnp.h>

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <random>

#include "tests/support/results.hpp"

namespace troupe::test {
namespace {

using Sample = Packet<capnp::schema::Node>;

Sample sample(const std::string& name) {
  return Sample::make([&](capnp::schema::Node::Builder node) {
    node.setId(42);
    node.setDisplayName(name);
    node.initNestedNodes(3)[2].setName("last");
  });
}

std::vector<char> serialise(const Sample& packet) {
  std::vector<char> wire;
  caf::binary_serializer sink(nullptr, wire);
  EXPECT_FALSE(sink(packet));
  return wire;
}

std::optional<Sample> deserialise(const std::vector<char>& wire) {
  Sample packet;
  caf::binary_deserializer source(nullptr, wire);
  if (source(packet)) return std::nullopt;
  return packet;
}

TEST(Packet, SurvivesSerialisation) {
  for (const std::string& name : {std::string("short"), std::string(MiB, 'n')}) {
    const Sample packet = deserialise(serialise(sample(name))).value_or(Sample());
    ASSERT_EQ((*packet).getId(), 42);
    EXPECT_TRUE((*packet).getDisplayName() == name);
    EXPECT_STREQ((*packet).getNestedNodes()[2].getName().cStr(), "last");
  }
}

TEST(Packet, AnEmptyOneSurvivesToo) {
  EXPECT_EQ(deserialise(serialise(Sample())), Sample());
}

TEST(Packet, EveryTruncationIsRefused) {
  const Sample packet = sample("name");
  for (size_t size = sizeof(capnp::word); size < packet.bytes().size(); ++size) {
    EXPECT_THAT(Sample::parse(packet.bytes().first(size)), FailsWith("not a Cap'n Proto message")) << size;
  }
  for (auto wire = serialise(packet); !wire.empty();) {
    wire.pop_back();
    EXPECT_FALSE(deserialise(wire)) << wire.size();
  }
}

TEST(Packet, AnOversizedLengthIsRefused) {
  EXPECT_FALSE(deserialise(std::vector<char>(64, '\xFF')));
}

TEST(Packet, DamagedBytesAreRefusedOrInBounds) {
  const auto clean = serialise(sample("name"));
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    auto wire = clean;
    for (int i = 0; i < 3; ++i) wire[random() % wire.size()] = static_cast<char>(random());
    if (const auto packet = deserialise(wire)) {
      EXPECT_NO_THROW((**packet).totalSize()) << round;
    } else {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace troupe::test
