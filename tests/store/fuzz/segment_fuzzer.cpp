// A libFuzzer target for the segment reader.

#include "tests/store/segment_input.hpp"

// The input is laid over a sound segment, 256 bytes for the header and the rest for the table, so that an empty
// corpus reaches every field.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace troupe;
  constexpr size_t header_part = 256;
  static const std::string sound = test::sound_segment();
  std::string bytes = sound;
  for (size_t i = 0; i < size; ++i) {
    const size_t offset = i < header_part ? i : SegmentShape::record_offset(0) + i - header_part;
    if (offset < bytes.size()) bytes[offset] ^= static_cast<char>(data[i]);
  }
  test::read_and_check({reinterpret_cast<const char*>(data), size});
  test::read_and_check(bytes);
  test::read_and_check(test::resealed(bytes));
  test::read_and_check(test::resealed(bytes).substr(0, sound.size() - (size % 300)), sound.size() - (size % 7 * 64));
  return 0;
}
