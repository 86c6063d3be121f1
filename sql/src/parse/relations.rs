//! Reads what follows `FROM`.

use redeal_common::Result;

use super::parser::{Parser, refuse};
use super::*;

/// The phrases that start a join. Longer phrases come first.
const JOINS: [(&str, JoinKind); 15] = [
    ("join", JoinKind::Inner),
    ("inner join", JoinKind::Inner),
    ("cross join", JoinKind::Inner),
    ("left join", JoinKind::Left),
    ("left outer join", JoinKind::Left),
    ("right join", JoinKind::Right),
    ("right outer join", JoinKind::Right),
    ("full join", JoinKind::Full),
    ("full outer join", JoinKind::Full),
    ("semi join", JoinKind::LeftSemi),
    ("left semi join", JoinKind::LeftSemi),
    ("anti join", JoinKind::LeftAnti),
    ("left anti join", JoinKind::LeftAnti),
    ("right semi join", JoinKind::RightSemi),
    ("right anti join", JoinKind::RightAnti),
];

/// Beside the words that start a clause or a join, these may follow a table and are no alias
/// without `AS`.
const ENDS_TABLE: [&str; 9] = [
    "on",
    "using",
    "natural",
    "pivot (",
    "unpivot",
    "tablesample",
    "select",
    "insert",
    "partition (",
];

impl Parser {
    /// As in Spark, a comma binds as much as a join does.
    pub(super) fn relations(&mut self) -> Result<Relation> {
        // Before the first table there is nothing that `LATERAL` could refer to.
        if self.is_ahead(1, "(") || self.is_ahead(2, "(") {
            self.eat("lateral");
        }
        let mut relation = self.table_factor()?;
        loop {
            let is_natural = self.eat("natural");
            relation = if let Some((_, kind)) = JOINS.into_iter().find(|(words, _)| self.eat(words))
            {
                let is_lateral = self.eat("lateral");
                let right = self.table_factor()?;
                let condition = if is_natural {
                    JoinCondition::Natural
                } else {
                    self.join_condition()?
                };
                Relation::Join(Box::new(Join {
                    kind,
                    left: relation,
                    right,
                    is_lateral,
                    condition,
                }))
            } else if is_natural {
                return Err(self.expected("JOIN"));
            } else if self.eat(",") {
                let is_lateral = self.eat("lateral");
                let right = self.table_factor()?;
                let condition = JoinCondition::None;
                Relation::Join(Box::new(Join {
                    kind: JoinKind::Inner,
                    left: relation,
                    right,
                    is_lateral,
                    condition,
                }))
            } else if self.eat("pivot") {
                let pivot = self.in_parentheses(|parser| parser.pivot(relation))?;
                self.aliased(pivot)?
            } else if self.eat("unpivot") {
                let unpivot = self.unpivot(relation)?;
                self.aliased(unpivot)?
            } else if self.is_next("lateral view") {
                self.lateral_views(relation)?
            } else {
                return Ok(relation);
            };
            self.count_operator()?;
        }
    }

    fn join_condition(&mut self) -> Result<JoinCondition> {
        Ok(if self.eat("on") {
            JoinCondition::On(self.expression()?)
        } else if self.eat("using") {
            JoinCondition::Using(self.list(Self::identifier)?)
        } else {
            JoinCondition::None
        })
    }

    /// A table, a subquery or their like, with its alias.
    pub(super) fn table_factor(&mut self) -> Result<Relation> {
        let start = self.at;
        let is_question = ["( describe", "( desc", "( show", "( diff"]
            .iter()
            .any(|words| self.is_next(words));
        let relation = if is_question && self.is_word_ahead(2) {
            let question = self.in_parentheses(|parser| parser.nested(Self::question))?;
            Relation::Answer(Box::new(question), self.span_from(start))
        } else if self.is_at_subquery() {
            Relation::Subquery(Box::new(self.in_parentheses(Self::query)?))
        } else if self.is_next("(") {
            self.in_parentheses(|parser| parser.nested(Self::relations))?
        } else if self.eat("values") {
            Relation::Values(self.items(Self::expression)?)
        } else if self.is_ahead(1, "(") || (self.is_ahead(1, ".") && self.is_ahead(3, "(")) {
            let name = self.dotted_name()?.join(".").to_lowercase();
            Relation::Function(Box::new(self.call(name)?), self.span_from(start))
        } else {
            Relation::Table(self.source_name()?, self.span_from(start))
        };
        let relation = self.aliased(relation)?;
        if self.is_next("partition (") {
            return refuse("PARTITION after a table's name");
        }
        self.refuse_next(&["tablesample"])?;
        Ok(relation)
    }

    fn question(&mut self) -> Result<Question> {
        if self.eat("show") {
            return self.show();
        }
        if self.eat("diff") {
            return Ok(Question::Diff(Box::new(self.diff()?)));
        }
        self.advance();
        self.describe()
    }

    fn aliased(&mut self, relation: Relation) -> Result<Relation> {
        let mut enders = JOINS.iter().map(|(words, _)| words).chain(&ENDS_TABLE);
        if !self.eat("as") && (!self.is_at_alias() || enders.any(|words| self.is_next(words))) {
            return Ok(relation);
        }
        let name = self.identifier()?;
        let columns = if self.is_next("(") {
            self.list(Self::identifier)?
        } else {
            Vec::new()
        };
        Ok(Relation::Alias(Box::new(relation), Alias { name, columns }))
    }

    pub(super) fn lateral_views(&mut self, mut input: Relation) -> Result<Relation> {
        while self.eat("lateral view") {
            let is_outer = self.eat("outer");
            let generator = self.primary()?;
            let name = if self.is_next("as") {
                String::new()
            } else {
                self.identifier()?
            };
            let starts_join = JOINS.iter().any(|(words, _)| self.is_next(words));
            let has_columns =
                self.eat("as") || (self.is_at_alias() && !starts_join && !self.is_next("select"));
            let columns = if has_columns {
                self.items(Self::identifier)?
            } else {
                Vec::new()
            };
            let alias = Alias { name, columns };
            input = Relation::LateralView(Box::new(LateralView {
                input,
                generator,
                is_outer,
                alias,
            }));
            self.count_operator()?;
        }
        Ok(input)
    }

    /// One item, or several in parentheses.
    fn one_or_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is_next("(") {
            self.list(item)
        } else {
            Ok(vec![item(self)?])
        }
    }

    fn pivot(&mut self, input: Relation) -> Result<Relation> {
        let aggregates = self.items(Self::select_item)?;
        self.expect("for")?;
        let columns = self.one_or_list(Self::primary)?;
        self.expect("in")?;
        let values = self.list(Self::select_item)?;
        Ok(Relation::Pivot(Box::new(Pivot {
            input,
            aggregates,
            columns,
            values,
        })))
    }

    fn unpivot(&mut self, input: Relation) -> Result<Relation> {
        let includes_nulls = !self.eat("exclude nulls") && self.eat("include nulls");
        self.expect("(")?;
        let value_columns = self.one_or_list(Self::identifier)?;
        self.expect("for")?;
        let name_column = self.identifier()?;
        self.expect("in")?;
        let groups = self.list(|parser| {
            let columns = parser.one_or_list(Self::primary)?;
            let has_alias = parser.eat("as") || parser.next_word().is_some();
            Ok((
                columns,
                has_alias.then(|| parser.property_text()).transpose()?,
            ))
        })?;
        self.expect(")")?;
        Ok(Relation::Unpivot(Box::new(Unpivot {
            input,
            includes_nulls,
            value_columns,
            name_column,
            groups,
        })))
    }
}
