//! Reads the transforms by which an Iceberg table is partitioned and sorted.

use redeal_common::{Error, Result};
use redeal_table::{SortTerm, Term, Transform};

use super::CreateTable;
use super::parser::{Parser, refuse};

impl Parser {
    /// Reads one item of `PARTITIONED BY`.
    pub(super) fn partition_item(&mut self, create: &mut CreateTable) -> Result<()> {
        if self.is_ahead(1, "(") || self.is_ahead(1, ".") {
            create.partition_terms.push(self.term()?);
            return Ok(());
        }
        let column = self.column()?;
        create.partition_terms.push(Term::column(&column.name));
        create.partition_columns.push(column);
        Ok(())
    }

    /// Reads what follows `WRITE ORDERED BY`.
    pub(super) fn sort_terms(&mut self) -> Result<Vec<SortTerm>> {
        if self.is_next("(") {
            return self.list(Self::sort_term);
        }
        self.items(Self::sort_term)
    }

    fn sort_term(&mut self) -> Result<SortTerm> {
        let term = self.term()?;
        let order = self.sort_order();
        Ok(SortTerm {
            term,
            descending: order.descending,
            nulls_first: order.nulls_first,
        })
    }

    fn term(&mut self) -> Result<Term> {
        if !self.is_ahead(1, "(") {
            return Ok(Term {
                path: self.dotted_name()?,
                transform: Transform::Identity,
            });
        }
        let transform = match self.name()?.as_str() {
            "bucket" => return self.term_with_number(Transform::Bucket),
            "truncate" => return self.term_with_number(Transform::Truncate),
            "identity" => Transform::Identity,
            "year" | "years" => Transform::Year,
            "month" | "months" => Transform::Month,
            "day" | "days" | "date" => Transform::Day,
            "hour" | "hours" | "date_hour" => Transform::Hour,
            other => return refuse(format!("the transform {other}")),
        };
        let path = self.in_parentheses(Self::dotted_name)?;
        Ok(Term { path, transform })
    }

    /// Reads a number and a column in parentheses, in either order.
    fn term_with_number(&mut self, transform: fn(u32) -> Transform) -> Result<Term> {
        let (number, path) = self.in_parentheses(|parser| {
            if let Some(number) = parser.attempt(Self::whole_number::<i32>) {
                parser.expect(",")?;
                return Ok((number, parser.dotted_name()?));
            }
            let path = parser.dotted_name()?;
            parser.expect(",")?;
            Ok((parser.whole_number()?, path))
        })?;
        if number <= 0 {
            return Err(Error::invalid("a transform's number must be above 0"));
        }
        let transform = transform(number.cast_unsigned());
        Ok(Term { path, transform })
    }
}
