#pragma once

// Reads tokens and expressions, with Jinja's precedence, for the parser of statements. It never moves past the end.

#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"

namespace troupe::jinja {

class ExpressionParser {
 protected:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Held by every function that recurses.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --parser_.depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    ExpressionParser& parser_;
  };

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  // These three match names and symbols.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const std::string& expect(Token::Kind kind, std::string_view description);
  [[noreturn]] void refuse(std::string message) const;
  [[noreturn]] void refuse_as_not(std::string_view wanted) const;

  size_t position() const { return at_; }
  bool named_since(size_t position, std::string_view name) const;
  size_t text_slots() const { return text_slots_; }

  Expression leaf(Expression::Kind kind, std::string text = "");
  void attach(Expression& parent, Expression operand) const;
  Expression wrap(Expression::Kind kind, Expression operand, std::string text = "");

  Expression expression();
  Expression without_conditional();
  // Several of `element` with commas between them make a tuple.
  Expression tuple_of(Expression (ExpressionParser::*element)());
  Expression tuple() { return tuple_of(&ExpressionParser::expression); }
  Expression loop_items() { return tuple_of(&ExpressionParser::without_conditional); }
  Expression targets() { return tuple_of(&ExpressionParser::target); }
  Expression filter(Expression subject);

 private:
  Expression target();
  Expression conjunction();
  Expression inversion();
  Expression comparison();
  Expression binary(size_t level);
  Expression unary();
  Expression filters(Expression subject);
  Expression test(Expression subject);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression primary();
  Expression word();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closer);
  Expression constant(const Value& value);
  Expression with_arguments(Expression call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  size_t text_slots_ = 0;
  int depth_ = 0;
};

}  // namespace troupe::jinja
