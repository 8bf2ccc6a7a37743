#include "tools/cli/completion/scripts.hpp"

#include <iostream>

#include "cluster/spelling.hpp"
#include "tools/cli/options.hpp"

namespace troupe::cli {
namespace {

constexpr std::string_view bash_script = R"sh(# Completion of troupe, for bash.
_troupe() {
  local answer
  mapfile -t answer < <("${1/#\~/$HOME}" __complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
  COMPREPLY=()
  case ${answer[0]-} in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    words)
      answer=("${answer[@]:1}")
      COMPREPLY=("${answer[@]%%$'\t'*}")
      ;;
  esac
}
complete -F _troupe troupe
)sh";

constexpr std::string_view zsh_script = R"sh(#compdef troupe
_troupe() {
  local -a answer choices
  local program=${(Q)words[1]}
  answer=("${(@f)$(${program/#\~/$HOME} __complete "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)}")
  compset -P 1 '--*='
  case $answer[1] in
    files) _files ;;
    folders) _files -/ ;;
    words)
      choices=("${(@)${(@)answer[2,-1]%$'\t'}/$'\t'/:}")
      _describe troupe choices
      ;;
    *) return 1 ;;
  esac
}
# From a folder in fpath, this file is the function's own body.
if [[ $funcstack[1] == _troupe ]]; then _troupe "$@"; else compdef _troupe troupe; fi
)sh";

constexpr std::string_view fish_script = R"sh(# Completion of troupe, for fish.
function __troupe_complete
    set -l words (commandline -opc)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    type -q -- $program; or return
    set -l last (commandline -ct)
    set -l line (string escape -- $words) "$last"
    set -l answer ($program __complete "$line" 2>/dev/null)
    set -l option (string match -r -- '^--[^=]+=' "$last")
    set -l value (string replace -r -- '^--[^=]+=' '' "$last")
    set -l choices $answer[2..]
    switch "$answer[1]"
        case files
            set choices (__fish_complete_path "$value")
        case folders
            set choices (__fish_complete_directories "$value")
    end
    string join \n -- "$option"$choices
end
complete -c troupe -f -a '(__troupe_complete)'
)sh";

constexpr std::array<std::string_view, shell_names.size()> scripts{bash_script, zsh_script, fish_script};

}  // namespace

Status print_completion_script(std::string_view shell) {
  const size_t index = TROUPE_TRY(of_option("SHELL", choose(shell, shell_names)));
  std::cout << scripts.at(index);
  return {};
}

}  // namespace troupe::cli
