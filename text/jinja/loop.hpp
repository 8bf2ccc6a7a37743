#pragma once

// A for loop's position, which templates see as `loop`. As in Jinja, the loop's condition is tried on an item only
// when that item is needed, so it sees what the body has stored in a namespace.

#include "text/jinja/value.hpp"

namespace troupe::jinja {

class Loop : public Object {
 public:
  Loop(const List& candidates, bool filtered, int depth);

  // False once there are no more items.
  bool advance();
  Value current() const { return items_[visited_ - 1]; }
  int depth() const { return depth_; }

  std::string_view type_name() const override { return "LoopContext"; }
  Value attribute(std::string_view name) override;

 protected:
  virtual bool admits(const Value& candidate) = 0;

 private:
  static Value cycle(const Value& self, const Args& args);
  static Value changed(const Value& self, const Args& args);

  bool has_item(size_t index);
  size_t length();

  List candidates_;
  size_t tried_;
  List items_;
  size_t visited_ = 0;
  int depth_;
  Value last_watched_;
};

}  // namespace troupe::jinja
