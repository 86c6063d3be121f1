//! Reads the names of types, and the definitions of columns.

use redeal_common::{Error, Result};
use redeal_formats::{IntervalField, Type};

use super::parser::{Parser, Role, refuse};
use super::{ColumnDefinition, ColumnPlace};

const INTERVAL_FIELDS: [(&str, IntervalField); 6] = [
    ("year", IntervalField::Year),
    ("month", IntervalField::Month),
    ("day", IntervalField::Day),
    ("hour", IntervalField::Hour),
    ("minute", IntervalField::Minute),
    ("second", IntervalField::Second),
];

/// Reads columns as in `id int, name string`.
pub(crate) fn parse_columns(text: &str) -> Result<Vec<ColumnDefinition>> {
    Parser::read_all(text, |parser| parser.items(Parser::column))
}

/// Reads a type, or the fields of a struct as in `a int, b string`.
pub(crate) fn parse_schema(text: &str) -> Result<Type> {
    Parser::read_all(text, Parser::data_type).or_else(|_| {
        Parser::read_all(text, |parser| {
            parser.items(Parser::struct_field).map(Type::structure)
        })
    })
}

impl Parser {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        let name = self.next_word().ok_or_else(|| self.expected("a type"))?;
        self.advance();
        self.mark(Role::Keyword);
        let data_type = match name.as_str() {
            "void" => Type::Null,
            "boolean" | "bool" => Type::Boolean,
            "tinyint" | "byte" => self.sized(Type::TinyInt)?,
            "smallint" | "short" => self.sized(Type::SmallInt)?,
            "int" | "integer" => self.sized(Type::Int)?,
            "bigint" | "long" => self.sized(Type::BigInt)?,
            "float" | "real" => self.sized(Type::Float)?,
            "double" => {
                self.eat("precision");
                self.sized(Type::Double)?
            }
            "decimal" | "dec" | "numeric" => self.decimal_type()?,
            "string" | "varchar" | "char" | "character" | "text" => self.sized(Type::String)?,
            "binary" => Type::Binary,
            "date" => Type::Date,
            "timestamp_ltz" => Type::Timestamp,
            "timestamp_ntz" => Type::TimestampNtz,
            "timestamp" => {
                self.sizes()?;
                self.eat_any(&["with time zone", "with local time zone"]);
                if self.eat("without time zone") {
                    Type::TimestampNtz
                } else {
                    Type::Timestamp
                }
            }
            "interval" => match self.interval_fields()? {
                Some((start, end)) if end <= IntervalField::Month => Type::YearMonth(start, end),
                Some((start, end)) => Type::DayTime(start, end),
                None => Type::CalendarInterval,
            },
            "array" => self.in_angle_brackets(|parser| parser.data_type().map(Type::array))?,
            "map" => self.in_angle_brackets(|parser| {
                let key = parser.data_type()?;
                parser.expect(",")?;
                Ok(Type::map(key, parser.data_type()?))
            })?,
            "struct" if self.eat_any(&["<>", "< >"]) => Type::Struct([].into()),
            "struct" => self.in_angle_brackets(|parser| {
                parser.items(Self::struct_field).map(Type::structure)
            })?,
            other => return refuse(format!("the type {}", other.to_uppercase())),
        };
        self.refuse_next(&["collate"])?;
        Ok(data_type)
    }

    fn in_angle_brackets(&mut self, read: impl FnOnce(&mut Self) -> Result<Type>) -> Result<Type> {
        self.expect("<")?;
        self.mark(Role::Tight);
        let data_type = self.nested(read)?;
        self.expect(">")?;
        self.mark(Role::Tight);
        Ok(data_type)
    }

    fn struct_field(&mut self) -> Result<(String, Type)> {
        let name = self.identifier()?;
        self.eat(":");
        let data_type = self.data_type()?;
        self.refuse_next(&["not null"])?;
        // A type has no place for a comment, which changes no value.
        self.string_after("comment")?;
        Ok((name, data_type))
    }

    /// The numbers in parentheses after a type's name, if there are any.
    fn sizes(&mut self) -> Result<Vec<u32>> {
        if !self.is_next("(") {
            return Ok(Vec::new());
        }
        self.mark(Role::Prefix);
        self.list(|parser| {
            parser.mark(Role::Prefix);
            parser.whole_number()
        })
    }

    /// A type whose size, as in `VARCHAR(10)` or `INT(11)`, does not limit its values.
    fn sized(&mut self, data_type: Type) -> Result<Type> {
        self.sizes().map(|_| data_type)
    }

    fn decimal_type(&mut self) -> Result<Type> {
        match self.sizes()?[..] {
            [] => Ok(Type::Decimal(10, 0)),
            [precision @ 1..=38] => Ok(Type::Decimal(precision as u8, 0)),
            [precision @ 1..=38, scale] if scale <= precision => {
                Ok(Type::Decimal(precision as u8, scale as u8))
            }
            _ => Err(Error::invalid(
                "DECIMAL needs 1 to 38 digits, and a scale from 0 to that number",
            )),
        }
    }

    /// `DAY` or `DAY TO SECOND`, if such words come next.
    pub(super) fn interval_fields(&mut self) -> Result<Option<(IntervalField, IntervalField)>> {
        let Some(start) = self.interval_field() else {
            return Ok(None);
        };
        if !self.eat("to") {
            return Ok(Some((start, start)));
        }
        let end = self
            .interval_field()
            .ok_or_else(|| self.expected("a unit of time"))?;
        if start >= end || (start <= IntervalField::Month && end > IntervalField::Month) {
            return refuse(format!("an interval from {start} to {end}"));
        }
        Ok(Some((start, end)))
    }

    fn interval_field(&mut self) -> Option<IntervalField> {
        INTERVAL_FIELDS
            .into_iter()
            .find(|(word, _)| self.eat(word))
            .map(|(_, field)| field)
    }

    pub(super) fn column(&mut self) -> Result<ColumnDefinition> {
        let mut column = self.column_name()?;
        if self.next_word().is_some_and(|word| word != "comment") {
            self.column_type(&mut column)?;
        }
        column.nullable = !self.eat("not null");
        column.comment = self.string_after("comment")?;
        column.nullable &= !self.eat("not null");
        self.refuse_next(&["default", "generated"])?;
        Ok(column)
    }

    /// Reads a column that `ALTER TABLE` adds.
    pub(super) fn added_column(&mut self) -> Result<ColumnDefinition> {
        let mut column = self.column()?;
        column.place = self.column_place()?;
        Ok(column)
    }

    pub(super) fn column_place(&mut self) -> Result<Option<ColumnPlace>> {
        if self.eat("first") {
            return Ok(Some(ColumnPlace::First));
        }
        Ok(self.after("after", Self::name)?.map(ColumnPlace::After))
    }

    pub(super) fn column_type(&mut self, column: &mut ColumnDefinition) -> Result<()> {
        if self.eat_any(&["char (", "character ("]) {
            column.char_length = Some(self.whole_number()?);
            column.data_type = Some(Type::String);
            return self.expect(")");
        }
        column.data_type = Some(self.data_type()?);
        Ok(())
    }

    pub(super) fn column_name(&mut self) -> Result<ColumnDefinition> {
        let mut parents = self.dotted_name()?;
        let name = parents.pop().unwrap_or_default();
        Ok(ColumnDefinition {
            parents,
            ..ColumnDefinition::named(name)
        })
    }
}

impl ColumnDefinition {
    /// A column of which only the name is given.
    pub fn named(name: String) -> Self {
        Self {
            parents: Vec::new(),
            name,
            data_type: None,
            char_length: None,
            nullable: true,
            comment: None,
            place: None,
        }
    }
}
