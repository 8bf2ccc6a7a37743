// Builds the controller from its saved state and the admin socket that its agent passed down.

#include <unistd.h>

#include <caf/actor_system.hpp>

#include "actors/controller/controller_actor.hpp"
#include "actors/process/child_main.hpp"
#include "actors/process/door.hpp"
#include "actors/process/state_folder.hpp"
#include "actors/wire.hpp"
#include "api/admin_api.hpp"

namespace troupe {

Result<std::shared_ptr<void>> start_controller(const ChildContext& context) {
  const auto launch = context.launch;
  const StateFolder folder(launch.getStateDir().cStr());
  const ConfigSource boot{launch.getConfigPath().cStr(), wire::to_string(launch.getConfigText())};
  const std::string token = TROUPE_TRY(folder.admin_token());
  auto door = std::make_shared<Door>();
  ControllerParts parts{TROUPE_TRY(ControllerState::restore(folder.desired_state_file(), boot)),
                        Packet<msg::ModelIdentity>::copy_of(launch.getIdentity()), wire::read(launch.getListen()),
                        std::bind_front(&Door::close, door)};

  const auto controller = context.network.system().spawn<ControllerActor>(context.setup, std::move(parts));
  const auto handle = [controller](const admin::Command& command, const admin::Reply& reply) {
    Actor::post(controller, [=] { caf::actor_cast<ControllerActor*>(controller)->command(command, reply); });
  };
  door->open(TROUPE_TRY(serve_admin(socket_descriptor, token, handle)));
  close(socket_descriptor);
  ChildActor::announce(controller, 0);
  return door;
}

}  // namespace troupe
