#pragma once

#include <memory>

#include "cpu/tensors.hpp"

namespace troupe::cpu {

// A stream that has finished each operation by the time the call returns.
Result<std::unique_ptr<Stream>> make_cpu_stream(Machine& machine, const StreamShape& shape);

}  // namespace troupe::cpu
