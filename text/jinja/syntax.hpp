#pragma once

// A parsed template. It holds nothing that belongs to a Run, so threads can share it, and its depth is bounded.

#include <string>
#include <vector>

#include "text/jinja/operators.hpp"
#include "text/jinja/value.hpp"

namespace troupe::jinja {

// Each kind's comment lists its operands.
struct Expression {
  enum class Kind : uint8_t {
    constant,
    string,
    name,
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value...
    attribute,    // subject
    item,         // subject, key
    slice,        // subject, start, stop, step
    call,         // callee, arguments
    filter,       // subject, arguments; a test is one too
    block_text,   // stands for the text that a `filter` or `set` block made
    keyword,      // an argument's value
    spread,       // `*value`
    spread_dict,  // `**value`
    negative,     // value
    positive,     // value
    inverse,      // value
    both,         // left, right
    either,       // left, right
    binary,       // left, right
    comparisons,  // the first value, then a link for each further one
    link,         // value
    conditional,  // value, condition, otherwise
  };

  Kind kind = Kind::constant;
  int line = 0;
  std::string text;  // a string's bytes, or a name
  std::vector<Expression> operands;
  Value constant;
  size_t text_slot = 0;       // where a render keeps the text as a Str
  Builtin builtin = nullptr;  // an unknown filter is a failure only once it is reached
  Operator apply = nullptr;
  int height = 1;
};

struct Parameter {
  std::string name;
  std::optional<Expression> fallback;
};

struct Signature {
  std::vector<Parameter> parameters;
  // A macro accepts these only if its body names them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

struct Statement;
using Body = std::vector<Statement>;

// Each kind's comment lists its expressions, then its bodies.
struct Statement {
  enum class Kind : uint8_t {
    print,         // value
    branch,        // conditions; one for each, and perhaps an else
    loop,          // target, items, perhaps a condition; body, else
    assign,        // target, value
    assign_block,  // target, filters; body
    filter_block,  // filters; body
    with,          // target, value, target, value...; body
    macro,         // name; body
    call_block,    // call; body
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::print;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
  Signature signature;
  bool recursive = false;
  int line = 0;
};

struct Program {
  Body body;
  size_t text_slots = 0;
};

Program parse_program(std::string_view source);

}  // namespace troupe::jinja
