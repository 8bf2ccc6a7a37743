#include "kv/store/segment_format.hpp"

#include <capnp/message.h>

#include <algorithm>
#include <bit>

#include "kv/block_checksum.hpp"
#include "schema/disk.capnp.h"

namespace troupe {
namespace {

using Words = std::array<uint64_t, 4>;

// One Cap'n Proto segment, padded with zeros, and its checksum.
struct Sealed {
  std::array<uint64_t, record_bytes / sizeof(uint64_t) - 1> words{};
  uint64_t checksum = 0;

  uint64_t true_checksum() const { return block_checksum(std::as_bytes(std::span(words))); }
  kj::ArrayPtr<capnp::word> segment() { return {reinterpret_cast<capnp::word*>(words.data()), words.size()}; }
};

// Every version starts with the same two fields.
struct FileStart {
  std::array<char, 8> magic{'T', 'R', 'O', 'U', 'P', 'E', 'K', 'V'};
  uint64_t version = msg::SegmentHeader::CURRENT_VERSION;
  Sealed header;
};

void write_digest(auto out, const Digest& digest) {
  const auto words = std::bit_cast<Words>(digest);
  out.setWord0(words[0]);
  out.setWord1(words[1]);
  out.setWord2(words[2]);
  out.setWord3(words[3]);
}

Digest read_digest(auto in) {
  return std::bit_cast<Digest>(Words{in.getWord0(), in.getWord1(), in.getWord2(), in.getWord3()});
}

BlockFormat format_of(auto in) {
  return {read_digest(in.getModel()), in.getBlockBytes()};
}

template <class Root>
Sealed seal(const BlockFormat& format, const auto& fill) {
  Sealed sealed;
  capnp::FlatMessageBuilder message(sealed.segment());
  auto root = message.initRoot<Root>();
  write_digest(root.getModel(), format.model);
  root.setBlockBytes(format.block_bytes);
  fill(root);
  sealed.checksum = sealed.true_checksum();
  return sealed;
}

// What `read` makes of the struct, or its result's default if the bytes are damaged.
template <class Root>
auto unseal(Sealed sealed, const auto& read) -> decltype(read(typename Root::Reader())) {
  if (sealed.checksum != sealed.true_checksum()) return {};
  try {
    const kj::ArrayPtr<const capnp::word> segment = sealed.segment();
    capnp::SegmentArrayMessageReader message({&segment, 1});
    return read(message.getRoot<Root>());
  } catch (const kj::Exception&) {
    return {};
  }
}

}  // namespace

SegmentShape SegmentShape::within(uint64_t bytes, uint64_t block_bytes) {
  const auto most = static_cast<uint32_t>(std::min<uint64_t>(most_segment_slots, bytes / (block_bytes + record_bytes)));
  return SegmentShape{block_bytes, most, most}.cut_to(bytes);
}

SegmentShape SegmentShape::cut_to(uint64_t bytes) const {
  const uint64_t fitting = (bytes - std::min(bytes, slot_offset(0))) / block_bytes;
  return {block_bytes, table_slots, static_cast<uint32_t>(std::min<uint64_t>(slots, fitting))};
}

SegmentHeaderBytes encode_segment_header(const BlockFormat& format, const SegmentShape& shape) {
  const auto fill = [&](msg::SegmentHeader::Builder out) {
    out.setTableSlots(shape.table_slots);
    out.setSlots(shape.slots);
  };
  return std::bit_cast<SegmentHeaderBytes>(FileStart{.header = seal<msg::SegmentHeader>(format, fill)});
}

SegmentHeader decode_segment_header(const BlockFormat& format, const SegmentHeaderBytes& bytes) {
  const auto start = std::bit_cast<FileStart>(bytes);
  if (start.magic != FileStart().magic) return {};
  if (start.version != FileStart().version) return {SegmentHeader::Kind::foreign};
  return unseal<msg::SegmentHeader>(start.header, [&](msg::SegmentHeader::Reader in) -> SegmentHeader {
    if (format_of(in) != format) return {SegmentHeader::Kind::foreign};
    if (in.getSlots() > in.getTableSlots() || in.getTableSlots() > most_segment_slots) return {};
    return {SegmentHeader::Kind::usable, {format.block_bytes, in.getTableSlots(), in.getSlots()}};
  });
}

std::optional<BlockFormat> decode_segment_format(const SegmentHeaderBytes& bytes) {
  const auto start = std::bit_cast<FileStart>(bytes);
  if (start.magic != FileStart().magic || start.version != FileStart().version) return std::nullopt;
  return unseal<msg::SegmentHeader>(start.header, [](msg::SegmentHeader::Reader in) {
    return in.getBlockBytes() > 0 ? std::optional(format_of(in)) : std::nullopt;
  });
}

RecordBytes encode_record(const BlockFormat& format, const StoredBlock& block) {
  return std::bit_cast<RecordBytes>(seal<msg::SlotRecord>(format, [&](msg::SlotRecord::Builder out) {
    write_digest(out.getKey(), block.record.name.key);
    out.setGroup(block.record.name.group);
    out.setParent(block.record.parent);
    out.setAnchor(block.record.anchor);
    out.setTenant(block.record.tenant);
    out.setChecksum(block.checksum);
    out.setStoredAt(block.stored.time_since_epoch().count());
    out.setUsedAt(block.used.time_since_epoch().count());
  }));
}

std::optional<StoredBlock> decode_record(const BlockFormat& format, const RecordBytes& bytes) {
  const auto read = [&](msg::SlotRecord::Reader in) -> std::optional<StoredBlock> {
    if (format_of(in) != format) return std::nullopt;
    return StoredBlock{{{read_digest(in.getKey()), in.getGroup()}, in.getParent(), in.getAnchor(), in.getTenant()},
                       in.getChecksum(),
                       WallTime(WallTime::duration(in.getStoredAt())),
                       WallTime(WallTime::duration(in.getUsedAt()))};
  };
  return unseal<msg::SlotRecord>(std::bit_cast<Sealed>(bytes), read);
}

}  // namespace troupe
