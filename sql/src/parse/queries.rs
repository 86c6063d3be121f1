//! Reads queries.

use redeal_common::{Error, Result};
use redeal_functions::SortOrder;

use super::lexer::TokenKind;
use super::objects::refuse_java;
use super::parser::{Parser, refuse};
use super::*;

/// These words may follow a column or a table, and so are no alias without `AS`.
const ENDS_ITEM: [&str; 20] = [
    "from",
    "insert into",
    "insert overwrite",
    "where",
    "group by",
    "having",
    "window",
    "qualify",
    "union",
    "except",
    "minus",
    "intersect",
    "order by",
    "sort by",
    "distribute by",
    "cluster by",
    "limit",
    "offset",
    "fetch",
    "lateral",
];

pub(super) const ASCENDING: SortOrder = SortOrder {
    descending: false,
    nulls_first: true,
};

impl Parser {
    pub(super) fn query(&mut self) -> Result<Query> {
        self.nested(|parser| {
            let ctes = parser.ctes()?;
            parser.query_after(ctes)
        })
    }

    /// The `WITH` clause, if one comes next.
    pub(super) fn ctes(&mut self) -> Result<Vec<Cte>> {
        if self.is_next("with recursive") && !self.is_ahead(2, "as") {
            return refuse("WITH RECURSIVE");
        }
        if self.pending_source.is_some() && self.is_next("with") {
            return Err(self.expected("SELECT"));
        }
        let cte = |parser: &mut Self| {
            let name = parser.identifier()?;
            let has_columns = parser.is_next("(") && !parser.is_at_subquery();
            let columns = if has_columns {
                parser.list(Self::identifier)?
            } else {
                Vec::new()
            };
            parser.eat("as");
            Ok(Cte {
                alias: Alias { name, columns },
                query: parser.in_parentheses(Self::query)?,
            })
        };
        Ok(self
            .after("with", |parser| parser.items(cte))?
            .unwrap_or_default())
    }

    /// The rest of a query whose `WITH` clause has been read.
    pub(super) fn query_after(&mut self, ctes: Vec<Cte>) -> Result<Query> {
        let mut body = self.set_operations(
            &[
                ("union", SetOperator::Union),
                ("except", SetOperator::Except),
                ("minus", SetOperator::Except),
            ],
            |parser| {
                parser.set_operations(&[("intersect", SetOperator::Intersect)], Self::query_term)
            },
        )?;
        let arrangement = self.arrangement()?;
        if ["union", "except", "minus", "intersect"]
            .iter()
            .any(|word| self.is_next(word))
        {
            return Err(Error::invalid(
                "ORDER BY, DISTRIBUTE BY, SORT BY and CLUSTER BY belong after the last query of a \
                 set operation",
            )
            .with_hint("to apply one to an earlier query, put that query in parentheses"));
        }
        if let QueryBody::Select(select) = &mut body {
            select.windows.extend(self.named_windows()?);
        }
        let mut offset = self.offset()?;
        let limit = if self.eat("limit all") {
            None
        } else {
            self.after("limit", Self::expression)?
        };
        if offset.is_none() {
            offset = self.offset()?;
        }
        self.refuse_next(&["fetch"])?;
        Ok(Query {
            ctes,
            body,
            arrangement,
            limit,
            offset,
        })
    }

    fn offset(&mut self) -> Result<Option<Expr>> {
        self.after("offset", |parser| {
            let count = parser.expression()?;
            parser.eat_any(&["rows", "row"]);
            Ok(count)
        })
    }

    /// Whether the parenthesis that comes next holds a whole query, and not a value or a join that
    /// starts with one.
    pub(super) fn is_at_subquery(&self) -> bool {
        let depth = (0..).take_while(|ahead| self.is_ahead(*ahead, "(")).count();
        let starts_query = ["select", "with", "from"]
            .iter()
            .any(|word| self.is_ahead(depth, word))
            || (["values", "table"]
                .iter()
                .any(|word| self.is_ahead(depth, word))
                && !matches!(
                    self.peek(depth + 1),
                    TokenKind::Symbol(")" | "," | "." | "=" | "[")
                ));
        if depth == 0 || !starts_query {
            return false;
        }
        // Each inner query in parentheses must be followed by something that continues a query.
        let continuations = [
            ")",
            "union",
            "except",
            "minus",
            "intersect",
            "order",
            "sort",
            "distribute",
            "cluster",
            "limit",
            "offset",
        ];
        let mut open = depth;
        let mut still_leading = depth;
        let mut ahead = depth;
        while still_leading > 1 && *self.peek(ahead) != TokenKind::End {
            open = open + usize::from(self.is_ahead(ahead, "("))
                - usize::from(self.is_ahead(ahead, ")"));
            ahead += 1;
            if open < still_leading {
                still_leading = open;
                if !continuations.iter().any(|word| self.is_ahead(ahead, word)) {
                    return false;
                }
            }
        }
        true
    }

    fn set_operations(
        &mut self,
        operators: &[(&str, SetOperator)],
        operand: fn(&mut Self) -> Result<QueryBody>,
    ) -> Result<QueryBody> {
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some((_, operator)) = operators.iter().find(|(word, _)| self.eat(word)) {
            let keeps_duplicates = !self.eat("distinct") && self.eat("all");
            let by_name = *operator == SetOperator::Union && self.eat("by name");
            rest.push((
                SetOperation {
                    operator: *operator,
                    keeps_duplicates,
                    by_name,
                },
                self.nested(operand)?,
            ));
            self.count_operator()?;
        }
        Ok(if rest.is_empty() {
            first
        } else {
            QueryBody::SetOperations(Box::new(first), rest)
        })
    }

    fn query_term(&mut self) -> Result<QueryBody> {
        let start = self.at;
        if self.is_next("(") {
            return Ok(QueryBody::Nested(Box::new(
                self.in_parentheses(Self::query)?,
            )));
        }
        if self.is_next("values") || self.eat("table") {
            let relation = self.table_factor()?;
            return Ok(Query::all_of(relation, self.span_from(start)).body);
        }
        Ok(QueryBody::Select(Box::new(self.select()?)))
    }

    fn select(&mut self) -> Result<Select> {
        let leading_from = match self.pending_source.take() {
            Some(source) => Some(source),
            None => self.after("from", Self::relations)?,
        };
        if self.is_next("map") || self.is_next("reduce") || self.is_next("select transform (") {
            self.refuse_script()?;
        }
        self.expect("select")?;
        self.refuse_next(&["distinct on ("])?;
        let distinct = self.eat("distinct");
        if self.is_next("all") && !self.is_ahead(1, ",") && !self.is_ahead(1, "from") {
            self.expect("all")?;
        }
        let items = self.items(Self::select_item)?;
        let from = if leading_from.is_some() {
            leading_from
        } else {
            self.after("from", Self::relations)?
        };
        let from = match from {
            None if self.is_next("lateral view") => Some(self.lateral_views(Relation::OneRow)?),
            from => from.map(|from| self.lateral_views(from)).transpose()?,
        };
        let filter = self.after("where", Self::expression)?;
        let group_by = self.after("group by", Self::group_by)?;
        let having = self.after("having", Self::expression)?;
        let mut windows = self.named_windows()?;
        let qualify = self.after("qualify", Self::expression)?;
        windows.extend(self.named_windows()?);
        Ok(Select {
            distinct,
            items,
            from,
            filter,
            group_by,
            having,
            windows,
            qualify,
        })
    }

    /// Refuses Hive's `TRANSFORM (…) USING 'script'`, which starts as a call of `transform` does.
    fn refuse_script(&self) -> Result<()> {
        let mut depth = 0;
        for ahead in 1.. {
            if *self.peek(ahead) == TokenKind::End || (depth == 0 && self.is_ahead(ahead, "from")) {
                break;
            }
            let names_script = matches!(self.peek(ahead + 1), TokenKind::String(_));
            if depth == 0 && self.is_ahead(ahead, "using") && names_script {
                return refuse_java("TRANSFORM with a script");
            }
            depth += i32::from(self.is_ahead(ahead, "(")) - i32::from(self.is_ahead(ahead, ")"));
        }
        Ok(())
    }

    pub(super) fn select_item(&mut self) -> Result<SelectItem> {
        let start = self.at;
        let value = self.expression()?;
        let implied_name = match &*value.kind {
            ExprKind::Literal(Literal::String(text)) => text.clone(),
            _ => self.standard_text(start),
        };
        let has_as = !matches!(*value.kind, ExprKind::Star(_)) && self.eat("as");
        let aliases = if matches!(*value.kind, ExprKind::Star(_)) {
            Vec::new()
        } else if self.is_next("(") {
            self.list(Self::identifier)?
        } else if self.is_at_string() {
            vec![self.one_string()?]
        } else if has_as || (self.is_at_alias() && !self.is_next("for")) {
            vec![self.identifier()?]
        } else {
            Vec::new()
        };
        Ok(SelectItem {
            value,
            aliases,
            implied_name,
        })
    }

    /// Whether a name comes next that starts no clause.
    pub(super) fn is_at_alias(&self) -> bool {
        self.next_word().is_some() && !ENDS_ITEM.iter().any(|words| self.is_next(words))
    }

    fn named_windows(&mut self) -> Result<Vec<(String, Window)>> {
        let named = |parser: &mut Self| {
            let name = parser.name()?;
            parser.expect("as")?;
            Ok((name, parser.window()?))
        };
        Ok(self
            .after("window", |parser| parser.items(named))?
            .unwrap_or_default())
    }

    fn group_by(&mut self) -> Result<Vec<Grouping>> {
        let items = self.items(|parser| match parser.grouping_analytics()? {
            Some(sets) => Ok(sets),
            None if parser.eat("( )") => Ok(Grouping::Keys(Vec::new())),
            None => Ok(Grouping::Keys(vec![parser.expression()?])),
        })?;
        if !["with rollup", "with cube", "grouping sets"]
            .iter()
            .any(|words| self.is_next(words))
        {
            return Ok(items);
        }
        let plain = |item| match item {
            Grouping::Keys(keys) => Ok(keys),
            _ => Err(self.expected("no more grouping sets")),
        };
        let keys = items.into_iter().map(plain).collect::<Result<Vec<_>>>()?;
        Ok(vec![if self.eat("with rollup") {
            Grouping::Rollup(keys)
        } else if self.eat("with cube") {
            Grouping::Cube(keys)
        } else {
            Grouping::SetsOf(
                keys.concat(),
                self.grouping_analytics()?.into_iter().collect(),
            )
        }])
    }

    /// `ROLLUP`, `CUBE` or `GROUPING SETS`, if one comes next.
    fn grouping_analytics(&mut self) -> Result<Option<Grouping>> {
        if self.is_ahead(1, "(") && self.eat("rollup") {
            return Ok(Some(Grouping::Rollup(self.list(Self::grouping_set)?)));
        }
        if self.is_ahead(1, "(") && self.eat("cube") {
            return Ok(Some(Grouping::Cube(self.list(Self::grouping_set)?)));
        }
        let element = |parser: &mut Self| match parser.nested(Self::grouping_analytics)? {
            Some(sets) => Ok(sets),
            None => parser.grouping_set().map(Grouping::Keys),
        };
        self.after("grouping sets", |parser| {
            parser.list(element).map(Grouping::Sets)
        })
    }

    fn grouping_set(&mut self) -> Result<Vec<Expr>> {
        if self.eat("( )") {
            return Ok(Vec::new());
        }
        let key = self.expression()?;
        Ok(if let ExprKind::Row(keys) = *key.kind {
            keys
        } else {
            vec![key]
        })
    }

    fn arrangement(&mut self) -> Result<Arrangement> {
        let arrangement = if self.eat("order by") {
            Arrangement::OrderBy(self.items(Self::sort_key)?)
        } else if self.eat("cluster by") {
            let keys = self.items(Self::expression)?;
            let sort_by = keys
                .iter()
                .map(|key| SortKey {
                    value: key.clone(),
                    order: ASCENDING,
                })
                .collect();
            Arrangement::Distribute { keys, sort_by }
        } else if self.is_next("distribute by") || self.is_next("sort by") {
            let keys = self.after("distribute by", |parser| parser.items(Self::expression))?;
            let sort_by = self.after("sort by", |parser| parser.items(Self::sort_key))?;
            Arrangement::Distribute {
                keys: keys.unwrap_or_default(),
                sort_by: sort_by.unwrap_or_default(),
            }
        } else {
            Arrangement::None
        };
        if ["order by", "cluster by", "distribute by", "sort by"]
            .iter()
            .any(|words| self.is_next(words))
        {
            return Err(Error::invalid(
                "ORDER BY and CLUSTER BY cannot be combined with each other, DISTRIBUTE BY or SORT \
                 BY",
            ));
        }
        Ok(arrangement)
    }

    pub(super) fn sort_key(&mut self) -> Result<SortKey> {
        Ok(SortKey {
            value: self.expression()?,
            order: self.sort_order(),
        })
    }

    pub(super) fn sort_order(&mut self) -> SortOrder {
        let descending = !self.eat("asc") && self.eat("desc");
        let nulls_first = self.eat("nulls first") || (!self.eat("nulls last") && !descending);
        SortOrder {
            descending,
            nulls_first,
        }
    }
}
