#include "text/jinja/loop.hpp"

#include "text/jinja/operators.hpp"

namespace troupe::jinja {

Loop::Loop(const List& candidates, bool filtered, int depth)
    : candidates_(candidates),
      tried_(filtered ? 0 : candidates.size()),
      items_(filtered ? List() : candidates),
      depth_(depth) {}

bool Loop::has_item(size_t index) {
  while (items_.size() <= index && tried_ < candidates_.size()) {
    const Value candidate = candidates_[tried_++];
    if (admits(candidate)) items_.push_back(candidate);
  }
  return index < items_.size();
}

size_t Loop::length() {
  has_item(candidates_.size());
  return items_.size();
}

bool Loop::advance() {
  if (!has_item(visited_)) return false;
  ++visited_;
  return true;
}

Value Loop::attribute(std::string_view name) {
  if (name == "index") return visited_;
  if (name == "index0") return visited_ - 1;
  if (name == "first") return visited_ == 1;
  if (name == "last") return !has_item(visited_);
  if (name == "length") return length();
  if (name == "revindex") return length() - visited_ + 1;
  if (name == "revindex0") return length() - visited_;
  if (name == "previtem" && visited_ > 1) return items_[visited_ - 2];
  if (name == "nextitem" && has_item(visited_)) return items_[visited_];
  if (name == "depth") return depth_ + 1;
  if (name == "depth0") return depth_;
  if (name == "cycle") return bound_function(cycle, this);
  return name == "changed" ? bound_function(changed, this) : Undefined{name};
}

Value Loop::cycle(const Value& self, const Args& args) {
  if (args.positional.empty()) fail("there is nothing to cycle through");
  return args.positional[(dynamic_cast<Loop&>(*self.object()).visited_ - 1) % args.positional.size()];
}

Value Loop::changed(const Value& self, const Args& args) {
  List watched;
  for (const Value& argument : args.positional) watched.push_back(argument);
  return !equal(std::exchange(dynamic_cast<Loop&>(*self.object()).last_watched_, watched), watched);
}

}  // namespace troupe::jinja
