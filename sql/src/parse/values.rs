//! Reads the operands of operators: literals, names, calls, and what stands in parentheses.

use redeal_common::Result;
use redeal_formats::Type;

use super::lexer::TokenKind;
use super::parser::{Parser, Role, refuse};
use super::{Call, Expr, ExprKind, Frame, FrameBound, Literal, Star, Window};

const TIME_UNITS: [&str; 11] = [
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "dayofyear",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
];

/// Functions whose first argument may be a unit of time, written as a bare word.
const TAKE_A_UNIT: [&str; 7] = [
    "timestampadd",
    "dateadd",
    "date_add",
    "timestampdiff",
    "datediff",
    "date_diff",
    "timediff",
];

/// A name in an expression cannot be one of these, unless it has backticks.
const RESERVED: [&str; 7] = ["select", "from", "where", "and", "or", "when", "then"];

impl Parser {
    pub(super) fn primary(&mut self) -> Result<Expr> {
        let start = self.at;
        let kind = if let Some(literal) = self.literal()? {
            ExprKind::Literal(literal)
        } else if self.is_at_subquery() {
            ExprKind::Subquery(self.in_parentheses(Self::query)?)
        } else if self.is_next("(") {
            let mut values = self.list(Self::aliased_expression)?;
            match values.pop() {
                Some(only) if values.is_empty() && !matches!(*only.kind, ExprKind::Alias(..)) => {
                    return Ok(only);
                }
                last => ExprKind::Row(values.into_iter().chain(last).collect()),
            }
        } else if self.eat_any(&["[", "array ["]) {
            let items = if self.is_next("]") {
                Vec::new()
            } else {
                self.items(Self::expression)?
            };
            self.expect("]")?;
            ExprKind::Operator("array", items)
        } else if self.eat("*") {
            self.star(Vec::new())?
        } else if self.eat("case") {
            self.case()?
        } else if let Some(special) = self.special_call()? {
            special
        } else if self.next_word().is_none() || RESERVED.iter().any(|word| self.is_next(word)) {
            return Err(self.expected("an expression"));
        } else {
            self.name_or_call()?
        };
        Ok(self.expr_from(start, kind))
    }

    fn name_or_call(&mut self) -> Result<ExprKind> {
        let parts = self.dotted_name()?;
        if self.eat(". *") {
            return self.star(parts);
        }
        if self.is_next("(") {
            return self
                .call(parts.join(".").to_lowercase())
                .map(ExprKind::Call);
        }
        Ok(ExprKind::Name(parts))
    }

    fn literal(&mut self) -> Result<Option<Literal>> {
        let literal = match (self.peek(0).clone(), self.peek(1).clone()) {
            (TokenKind::Symbol("-"), TokenKind::Number(digits)) => {
                self.advance();
                self.mark(Role::Prefix);
                Literal::Number(format!("-{digits}"))
            }
            (TokenKind::Number(digits), _) => Literal::Number(digits),
            (TokenKind::Hex(digits), _) => Literal::Hex(digits),
            (TokenKind::Parameter(number), _) => Literal::Parameter(number),
            (TokenKind::String(_), _) => return Ok(Some(Literal::String(self.strings()?))),
            _ if self.eat("null") => return Ok(Some(Literal::Null)),
            _ if self.is_next("true") => Literal::Boolean(true),
            _ if self.is_next("false") => Literal::Boolean(false),
            _ if self.is_at_interval() => return self.interval().map(Some),
            (TokenKind::Word(word), TokenKind::String(_)) if word.eq_ignore_ascii_case("time") => {
                return refuse("the type TIME");
            }
            (TokenKind::Word(_), TokenKind::String(_)) => {
                let Some(data_type) = self.attempt(Self::data_type) else {
                    return Ok(None);
                };
                return Ok(Some(Literal::Typed(data_type, self.strings()?)));
            }
            _ => return Ok(None),
        };
        self.advance();
        Ok(Some(literal))
    }

    /// Reads strings that follow each other as one string.
    fn strings(&mut self) -> Result<String> {
        let mut text = self.one_string()?;
        while self.is_at_string() {
            text += &self.one_string()?;
        }
        Ok(text)
    }

    /// Whether an interval literal comes next. A column may be named `interval`, as in `interval -
    /// 1`.
    fn is_at_interval(&self) -> bool {
        self.is_next("interval")
            && (matches!(self.peek(1), TokenKind::String(_)) || self.is_amount_of_time(1))
    }

    /// Whether a signed number or string, and then a unit, come so far ahead.
    fn is_amount_of_time(&self, ahead: usize) -> bool {
        let value = ahead + usize::from(self.is_ahead(ahead, "-") || self.is_ahead(ahead, "+"));
        let (TokenKind::Number(_) | TokenKind::String(_), TokenKind::Word(unit)) =
            (self.peek(value), self.peek(value + 1))
        else {
            return false;
        };
        let unit = unit.to_lowercase();
        let unit = unit.strip_suffix('s').unwrap_or(&unit);
        TIME_UNITS.contains(&unit) || unit == "nanosecond"
    }

    fn interval(&mut self) -> Result<Literal> {
        self.expect("interval")?;
        if !self.is_amount_of_time(0) {
            return Ok(Literal::Interval(self.strings()?, None));
        }
        let mut amounts = Vec::new();
        while self.is_amount_of_time(0) {
            let is_negative = self.eat("-");
            self.eat("+");
            let value = self.property_text()?;
            let value = match value.trim_start().strip_prefix('-') {
                _ if !is_negative => value,
                Some(positive) => positive.to_owned(),
                None => format!("-{}", value.trim_start().trim_start_matches('+')),
            };
            if amounts.is_empty() && self.is_ahead(1, "to") {
                return Ok(Literal::Interval(
                    value,
                    Some(
                        self.interval_fields()?
                            .ok_or_else(|| self.expected("a unit"))?,
                    ),
                ));
            }
            if value.contains(char::is_alphabetic) {
                return refuse(format!("'{value}' as the amount of an interval's unit"));
            }
            amounts.push(format!("{value} {}", self.name()?));
            self.mark(Role::Keyword);
        }
        Ok(Literal::Interval(amounts.join(" "), None))
    }

    /// What follows `*`.
    fn star(&mut self, qualifier: Vec<String>) -> Result<ExprKind> {
        let starts_query = ["select", "with", "values", "("]
            .iter()
            .any(|word| self.is_ahead(2, word));
        let mut except = Vec::new();
        if self.is_next("except (") && !starts_query {
            self.expect("except")?;
            except = self.list(Self::dotted_name)?;
        }
        Ok(ExprKind::Star(Star { qualifier, except }))
    }

    fn case(&mut self) -> Result<ExprKind> {
        let operand = if self.is_next("when") {
            None
        } else {
            Some(self.expression()?)
        };
        let mut branches = Vec::new();
        while branches.is_empty() || self.is_next("when") {
            self.expect("when")?;
            let condition = self.expression()?;
            self.expect("then")?;
            branches.push((condition, self.expression()?));
        }
        let otherwise = self.after("else", Self::expression)?;
        self.expect("end")?;
        Ok(ExprKind::Case {
            operand,
            branches,
            otherwise,
        })
    }

    /// An expression that may name itself, as a field of a struct does.
    pub(super) fn aliased_expression(&mut self) -> Result<Expr> {
        let start = self.at;
        let value = self.expression()?;
        if !self.eat("as")
            && !(self.next_word().is_some() && (self.is_ahead(1, ",") || self.is_ahead(1, ")")))
        {
            return Ok(value);
        }
        let name = self.identifier()?;
        Ok(self.expr_from(start, ExprKind::Alias(value, name)))
    }

    /// A function whose arguments have a syntax of their own, if one comes next.
    fn special_call(&mut self) -> Result<Option<ExprKind>> {
        let TokenKind::Word(name) = self.peek(0) else {
            return Ok(None);
        };
        if !self.is_ahead(1, "(") {
            return Ok(None);
        }
        let name = name.to_lowercase();
        if name == "exists" {
            self.advance();
            self.mark(Role::Keyword);
            if self.is_at_subquery() {
                return Ok(Some(ExprKind::Exists(self.in_parentheses(Self::query)?)));
            }
            self.mark(Role::Other);
            return self.call(name).map(|call| Some(ExprKind::Call(call)));
        }
        let read: fn(&mut Self) -> Result<ExprKind> = match name.as_str() {
            "cast" => |parser| parser.cast(false),
            "try_cast" | "safe_cast" => |parser| parser.cast(true),
            "extract" if self.is_ahead(3, "from") => Self::extract,
            "trim" => Self::trim,
            "position" => |parser| parser.keyword_arguments("position", &["in"]),
            "substring" | "substr" => {
                |parser| parser.keyword_arguments("substring", &["from", "for"])
            }
            "overlay" => |parser| parser.keyword_arguments("overlay", &["placing", "from", "for"]),
            "struct" => |parser| {
                let fields = if parser.is_next(")") {
                    Vec::new()
                } else {
                    parser.items(Self::aliased_expression)?
                };
                Ok(ExprKind::Operator("struct", fields))
            },
            _ => return Ok(None),
        };
        self.advance();
        self.mark(Role::Prefix);
        self.in_parentheses(|parser| parser.nested(read)).map(Some)
    }

    fn cast(&mut self, is_try: bool) -> Result<ExprKind> {
        let value = self.expression()?;
        self.expect("as")?;
        Ok(ExprKind::Cast {
            value,
            to: self.data_type()?,
            is_try,
        })
    }

    /// A word that stands for a string, as a unit of time does.
    fn word_as_string(&mut self) -> Result<Expr> {
        let start = self.at;
        let word = self.property_text()?;
        self.mark(Role::Keyword);
        Ok(self.expr_from(start, ExprKind::Literal(Literal::String(word))))
    }

    fn extract(&mut self) -> Result<ExprKind> {
        let field = self.word_as_string()?;
        self.expect("from")?;
        Ok(ExprKind::Operator(
            "extract",
            vec![field, self.expression()?],
        ))
    }

    fn trim(&mut self) -> Result<ExprKind> {
        let sides = [
            ("both", "trim"),
            ("leading", "ltrim"),
            ("trailing", "rtrim"),
        ];
        let side = sides
            .into_iter()
            .find(|(word, _)| !self.is_ahead(1, ")") && self.eat(word));
        let function = side.map_or("trim", |(_, function)| function);
        self.eat("from");
        self.keyword_arguments(function, &["from"])
    }

    /// Arguments with either commas or these words between them.
    fn keyword_arguments(
        &mut self,
        function: &'static str,
        separators: &[&str],
    ) -> Result<ExprKind> {
        let mut arguments = vec![if function == "position" {
            self.comparison()?
        } else {
            self.expression()?
        }];
        for separator in separators {
            if !self.eat(separator) {
                break;
            }
            arguments.push(self.expression()?);
        }
        while self.eat(",") {
            arguments.push(self.expression()?);
        }
        Ok(ExprKind::Operator(function, arguments))
    }

    /// The arguments of a call and the clauses after them.
    pub(super) fn call(&mut self, name: String) -> Result<Call> {
        let name = if name == "unnest" {
            "explode".into()
        } else {
            name
        };
        let mut call = Call {
            name,
            ..Call::default()
        };
        self.expect("(")?;
        call.distinct = self.eat("distinct");
        if self.is_next("all") && !matches!(self.peek(1), TokenKind::Symbol("," | ")" | ".")) {
            self.expect("all")?;
        }
        if !self.is_next(")") {
            self.items(|parser| parser.argument(&mut call))?;
        }
        call.ignore_nulls = self.null_treatment();
        if self.eat("order by") {
            call.within_group = self.items(Self::sort_key)?;
        }
        self.expect(")")?;
        if call.within_group.is_empty() && self.eat("within group ( order by") {
            call.within_group = self.items(Self::sort_key)?;
            self.expect(")")?;
        }
        call.ignore_nulls = call.ignore_nulls.or_else(|| self.null_treatment());
        if self.eat("filter ( where") {
            call.filter = Some(self.expression()?);
            self.expect(")")?;
        }
        call.ignore_nulls = call.ignore_nulls.or_else(|| self.null_treatment());
        call.over = self.after("over", Self::window)?;
        if TAKE_A_UNIT.contains(&call.name.as_str())
            && let [unit, _, _] = &mut call.arguments[..]
            && let ExprKind::Name(parts) = &*unit.kind
        {
            *unit = unit.beside(ExprKind::Literal(Literal::String(parts.join("."))));
        }
        Ok(call)
    }

    fn argument(&mut self, call: &mut Call) -> Result<()> {
        if self.is_ahead(1, "=>") {
            let name = self.identifier()?;
            self.expect("=>")?;
            call.named_arguments.push((name, self.expression()?));
            return Ok(());
        }
        if !call.named_arguments.is_empty() {
            return Err(self.expected("a named argument, as the one before"));
        }
        let start = self.at;
        let argument = match self.lambda_parameters()? {
            Some(parameters) => {
                let body = self.expression()?;
                self.expr_from(start, ExprKind::Lambda { parameters, body })
            }
            None => self.expression()?,
        };
        call.arguments.push(argument);
        Ok(())
    }

    /// `x ->` or `(x, y) ->`, if that comes next.
    fn lambda_parameters(&mut self) -> Result<Option<Vec<String>>> {
        let parameters = if self.is_ahead(1, "->") {
            vec![self.identifier()?]
        } else {
            let last_name = (1..)
                .step_by(2)
                .find(|ahead| !self.is_ahead(ahead + 1, ","))
                .unwrap_or_default();
            if !(self.is_next("(")
                && self.is_ahead(last_name + 1, ")")
                && self.is_ahead(last_name + 2, "->"))
            {
                return Ok(None);
            }
            self.list(Self::identifier)?
        };
        self.expect("->")?;
        Ok(Some(parameters))
    }

    fn null_treatment(&mut self) -> Option<bool> {
        if self.eat("ignore nulls") {
            Some(true)
        } else {
            self.eat("respect nulls").then_some(false)
        }
    }

    /// What follows `OVER`, or `AS` in a `WINDOW` clause.
    pub(super) fn window(&mut self) -> Result<Window> {
        if !self.eat("(") {
            return Ok(Window {
                base: Some(self.name()?),
                ..Window::default()
            });
        }
        let mut window = Window::default();
        let starts_clause = self.is_ahead(1, "by") || self.is_next("rows") || self.is_next("range");
        if self.next_word().is_some() && !starts_clause && !self.is_next("groups") {
            window.base = Some(self.name()?);
        }
        if self.eat_any(&["partition by", "distribute by", "cluster by"]) {
            window.partition_by = self.items(Self::expression)?;
        }
        if self.eat_any(&["order by", "sort by"]) {
            window.order_by = self.items(Self::sort_key)?;
        }
        let is_range = self.is_next("range");
        if self.eat_any(&["rows", "range"]) {
            let has_end = self.eat("between");
            let start = self.frame_bound()?;
            let mut end = FrameBound::CurrentRow;
            if has_end {
                self.expect("and")?;
                end = self.frame_bound()?;
            }
            window.frame = Some(Frame {
                is_range,
                start,
                end,
            });
        }
        self.refuse_next(&["groups", "exclude"])?;
        self.expect(")")?;
        Ok(window)
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat("current row") {
            return Ok(FrameBound::CurrentRow);
        }
        let distance = if self.eat("unbounded") {
            None
        } else {
            Some(self.comparison()?)
        };
        if self.eat("preceding") {
            return Ok(FrameBound::Preceding(distance));
        }
        self.expect("following")?;
        Ok(FrameBound::Following(distance))
    }

    /// The condition that a `PARTITION (…)` stands for, if one comes next. A column without a value
    /// may have any.
    pub(super) fn partition_condition(&mut self) -> Result<Option<Expr>> {
        if !self.eat("partition") {
            return Ok(None);
        }
        let start = self.at;
        let terms = self
            .list(Self::expression)?
            .into_iter()
            .map(partition_term)
            .collect();
        Ok(Some(self.expr_from(start, ExprKind::And(terms))))
    }
}

fn partition_term(term: Expr) -> Expr {
    let (column, value) = match &*term.kind {
        // This always holds, but the name must still be that of a partition column.
        ExprKind::Name(_) => {
            return term.beside(ExprKind::Operator("<=>", vec![term.clone(), term.clone()]));
        }
        ExprKind::Operator("=", operands) => (operands[0].clone(), &operands[1]),
        _ => return term,
    };
    match &*value.kind {
        ExprKind::Literal(Literal::Null) => term.beside(ExprKind::IsNull(column)),
        ExprKind::Literal(Literal::String(text)) if text.is_empty() => {
            term.beside(ExprKind::IsEmptyPartition(column))
        }
        ExprKind::Literal(Literal::String(text)) if text == "__HIVE_DEFAULT_PARTITION__" => {
            term.beside(ExprKind::IsNull(column))
        }
        // As text a number meets a column of any type.
        ExprKind::Literal(Literal::Number(_)) => {
            let text = value.beside(ExprKind::Cast {
                value: value.clone(),
                to: Type::String,
                is_try: false,
            });
            term.beside(ExprKind::Operator("=", vec![column, text]))
        }
        _ => term,
    }
}
