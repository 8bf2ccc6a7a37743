// ThreadSanitizer cannot see the atomic operations inside Debian's CAF, and would report every message as a race. These
// definitions take the place of the library's in that build, and show it the order that CAF really gives: through each
// actor's mailbox, and through reference counts.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <caf/blocking_actor.hpp>
#include <caf/scheduled_actor.hpp>

namespace {

template <class Result, class... Arguments>
auto original(const char* symbol) {
  return reinterpret_cast<Result (*)(void*, Arguments...)>(dlsym(RTLD_NEXT, symbol));
}

// One turn of an actor: it follows its earlier turns and all that was sent to it.
class Turn {
 public:
  explicit Turn(void* actor) : actor_(actor) { __tsan_acquire(actor_); }
  ~Turn() { __tsan_release(actor_); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  void* actor_;
};

}  // namespace

namespace caf {

void scheduled_actor::enqueue(mailbox_element_ptr ptr, execution_unit* eu) {
  static const auto call = original<void, mailbox_element_ptr, execution_unit*>(
      "_ZN3caf15scheduled_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEEPNS_14execution_"
      "unitE");
  __tsan_release(this);
  call(this, std::move(ptr), eu);
}

bool scheduled_actor::activate(execution_unit* ctx) {
  static const auto call = original<bool, execution_unit*>("_ZN3caf15scheduled_actor8activateEPNS_14execution_unitE");
  const Turn turn(this);
  return call(this, ctx);
}

scheduled_actor::activation_result scheduled_actor::reactivate(mailbox_element& x) {
  static const auto call =
      original<activation_result, mailbox_element&>("_ZN3caf15scheduled_actor10reactivateERNS_15mailbox_elementE");
  const Turn turn(this);
  return call(this, x);
}

bool scheduled_actor::cleanup(error&& fail_state, execution_unit* host) {
  static const auto call =
      original<bool, error&&, execution_unit*>("_ZN3caf15scheduled_actor7cleanupEONS_5errorEPNS_14execution_unitE");
  const Turn turn(this);
  return call(this, std::move(fail_state), host);
}

void blocking_actor::enqueue(mailbox_element_ptr ptr, execution_unit* eu) {
  static const auto call = original<void, mailbox_element_ptr, execution_unit*>(
      "_ZN3caf14blocking_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEEPNS_14execution_unitE");
  __tsan_release(this);
  call(this, std::move(ptr), eu);
}

intrusive::task_result blocking_actor::mailbox_visitor::operator()(mailbox_element& x) {
  static const auto call = original<intrusive::task_result, mailbox_element&>(
      "_ZN3caf14blocking_actor15mailbox_visitorclERNS_15mailbox_elementE");
  const Turn turn(self);
  return call(this, x);
}

void ref_counted::deref() const noexcept {
  if (--rc_ == 0) request_deletion(true);
}

void intrusive_ptr_release_weak(actor_control_block* x) {
  if (--x->weak_refs == 0) x->block_dtor(x);
}

void intrusive_ptr_release(actor_control_block* x) {
  if (--x->strong_refs > 0) return;
  x->data_dtor(x->get());
  intrusive_ptr_release_weak(x);
}

}  // namespace caf
