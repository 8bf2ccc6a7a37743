#include "transport/network.hpp"

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <mutex>
#include <system_error>
#include <thread>

#include "transport/caf/broker.hpp"

namespace troupe {
namespace {

constexpr auto connect_timeout = std::chrono::seconds(3);

// The way from any thread to the broker. Dialling threads share it, since they may outlive the network.
class BrokerDoor {
 public:
  explicit BrokerDoor(caf::io::middleman& middleman)
      : loop_(middleman.backend()),
        // The middleman keeps a named broker until the system stops.
        broker_(caf::actor_cast<Broker*>(middleman.named_broker<Broker>(caf::atom("troupe")))) {}

  // Runs `task(broker)` on the event loop, after those posted before it.
  void post(auto task) {
    const std::scoped_lock lock(mutex_);
    if (broker_ != nullptr) loop_.post([broker = broker_, task = std::move(task)]() mutable { task(*broker); });
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    broker_ = nullptr;
  }

 private:
  std::mutex mutex_;
  caf::io::network::multiplexer& loop_;
  Broker* broker_;
};

// The configuration is never parsed, so CAF reads no file and no arguments.
caf::actor_system_config& configure(caf::actor_system_config& config, const NetworkOptions& options) {
  config.load<caf::io::middleman>();
  // Work stealing polls while idle, and deserialising workers add a thread hop to every message.
  config.set("scheduler.policy", caf::atom("sharing"));
  config.set("scheduler.max-threads", 2);
  config.set("middleman.workers", 0);
  // Broker keeps its own time. CAF's timeout cuts handshakes, and long messages that are still arriving.
  config.set("middleman.heartbeat-interval", caf::timespan(0));
  // Saves the thread of the middleman's actor, which is never used.
  config.set("middleman.attach-utility-actors", true);
  config.set("logger.file-verbosity", caf::atom("quiet"));
  config.set("logger.console-verbosity", caf::atom("quiet"));
  if (options.register_messages) options.register_messages(config);
  return config;
}

class CafNetwork : public Network {
 public:
  CafNetwork(const NetworkOptions& options, std::optional<TlsContext> tls) : system_(configure(config_, options)) {
    door_ = std::make_shared<BrokerDoor>(system_.middleman());
    system_.await_actors_before_shutdown(false);
    if (tls) door_->post([context = std::move(*tls)](Broker& broker) mutable { broker.use_tls(std::move(context)); });
  }

  ~CafNetwork() override { door_->close(); }

  caf::actor_system& system() override { return system_; }

  Result<uint16_t> publish(const caf::actor& actor, const Address& address) override {
    auto listening = Socket::listen(address);
    if (!listening) return listening.error().within("cannot listen on " + to_string(address));
    const uint16_t port = listening->local_address().port;
    door_->post(
        [socket = std::move(*listening), actor](Broker& broker) mutable { broker.listen(std::move(socket), actor); });
    return port;
  }

  void dial(const Address& address, Done done) override {
    const Broker::DialId id = ++last_dial_;
    door_->post([id, address, done = std::move(done)](Broker& broker) { broker.begin_dial(id, address, done); });
    const auto report = [door = door_, id](Result<Socket> connected) {
      door->post(
          [id, socket = std::move(connected)](Broker& broker) mutable { broker.continue_dial(id, std::move(socket)); });
    };
    try {
      // A name lookup can be neither polled nor cancelled.
      std::thread([report, address] { report(Socket::connect(address, connect_timeout)); }).detach();
    } catch (const std::system_error& error) {
      report(unavailable("cannot start a thread: ", error.what()));
    }
  }

 private:
  caf::actor_system_config config_;
  std::atomic<Broker::DialId> last_dial_ = 0;
  // Outlives the system, whose actors may dial until it has stopped.
  std::shared_ptr<BrokerDoor> door_;
  caf::actor_system system_;
};

}  // namespace

Result<std::unique_ptr<Network>> Network::start(const NetworkOptions& options) {
  std::optional<TlsContext> tls;
  if (options.tls) tls = TROUPE_TRY(TlsContext::load(options.tls->folder, options.tls->node));
  return std::make_unique<CafNetwork>(options, std::move(tls));
}

}  // namespace troupe
