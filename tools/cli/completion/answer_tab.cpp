#include "tools/cli/completion/answer_tab.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>

#include "tools/cli/completion/cluster_names.hpp"
#include "tools/cli/completion/shell_words.hpp"

namespace troupe::cli {
namespace {

// Where in the command tree the finished words lead.
struct Place {
  const CLI::App* command = nullptr;
  const CLI::Option* awaiting = nullptr;  // the next word is its value
  size_t positionals = 0;
  bool options_ended = false;
  std::string cluster_file;

  std::vector<const CLI::App*> subcommands() const {
    return command->get_subcommands([](const CLI::App* one) { return !one->get_group().empty(); });
  }

  const CLI::Option* next_positional() const {
    // One that also has a name, as `FILE,-f` does, is not asked for again.
    const auto all = command->get_options([&](const CLI::Option* one) {
      return one->get_positional() && (!names_cluster(*one) || cluster_file.empty());
    });
    if (positionals < all.size()) return all[positionals];
    return !all.empty() && all.back()->get_items_expected_max() > 1 ? all.back() : nullptr;
  }

  bool is_option(const std::string& word) const { return !awaiting && !options_ended && word.starts_with('-'); }

  // Takes "--option" or "--option=", and returns what follows the latter.
  std::optional<std::string> take_option(const std::string& word) {
    const size_t equals = word.find('=');
    const CLI::Option* option = command->get_option_no_throw(word.substr(0, equals));
    if (option && option->get_items_expected_max() > 0) awaiting = option;
    if (equals == std::string::npos) return std::nullopt;
    return word.substr(equals + 1);
  }

  void take_value(const CLI::Option* option, const std::string& value) {
    if (option && names_cluster(*option)) cluster_file = value;
    awaiting = nullptr;
  }

  void take(const std::string& word) {
    if (awaiting) return take_value(awaiting, word);
    if (word == "--") {
      options_ended = true;
    } else if (is_option(word) && word != "-") {
      if (const auto value = take_option(word)) take_value(awaiting, *value);
    } else if (const auto below = subcommands(); std::ranges::count(below, word, &CLI::App::get_name) > 0) {
      command = *std::ranges::find(below, word, &CLI::App::get_name);
    } else {
      take_value(next_positional(), word);
      ++positionals;
    }
  }

  static bool names_cluster(const CLI::Option& option) { return option.check_lname("file"); }
};

std::vector<Choice> options_of(const CLI::App& command) {
  std::vector<Choice> choices;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;
    for (const std::string& name : option->get_lnames()) choices.push_back({"--" + name, option->get_description()});
    for (const std::string& name : option->get_snames()) choices.push_back({"-" + name, option->get_description()});
  }
  return choices;
}

void print_words(const std::vector<Choice>& choices, const std::string& start) {
  std::cout << "words\n";
  for (const Choice& choice : choices) {
    if (choice.word.starts_with(start)) std::cout << choice.word << '\t' << choice.meaning << '\n';
  }
}

void print_values(const CLI::Option& option, const Place& place, const std::string& start) {
  // CLI11 adds its validators' names after a colon.
  std::string type = option.get_type_name();
  type = type.substr(0, type.find(':'));
  if (type.empty()) type = option.get_name(/*positional=*/true);

  if (type == takes::file || type == takes::model) {
    std::cout << "files\n";
  } else if (type == takes::folder) {
    std::cout << "folders\n";
  } else if (type.find(takes::choice_separator) != std::string::npos) {
    std::vector<Choice> choices;
    std::istringstream names(type);
    for (std::string name; std::getline(names, name, takes::choice_separator);) choices.push_back({name});
    print_words(choices, start);
  } else {
    print_words(names_in_cluster(type, place.cluster_file), start);
  }
}

}  // namespace

Status answer_tab(const CLI::App& app, std::string_view line) {
  const std::vector<std::string> words = shell_words(line);
  Place place{&app};
  for (size_t i = 1; i + 1 < words.size(); ++i) place.take(words[i]);
  std::string start = words.back();
  const bool is_option = place.is_option(start);
  if (is_option && start.find('=') != std::string::npos) {
    start = place.take_option(start).value_or("");
    if (place.awaiting) print_values(*place.awaiting, place, start);
  } else if (place.awaiting) {
    print_values(*place.awaiting, place, start);
  } else if (!is_option && !place.subcommands().empty()) {
    std::vector<Choice> choices;
    for (const CLI::App* one : place.subcommands()) choices.push_back({one->get_name(), one->get_description()});
    // After a word that is no command, nothing fits.
    if (place.positionals == 0) print_words(choices, start);
  } else if (!is_option && place.next_positional()) {
    print_values(*place.next_positional(), place, start);
  } else {
    print_words(options_of(*place.command), start);
  }
  return {};
}

}  // namespace troupe::cli
