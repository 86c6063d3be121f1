//! Finds the type that holds every value seen in a column. Where no other type does, that is
//! STRING.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields};

use super::values::{Number, Spelling, boolean, is_special_float};
use crate::columns::timestamp_type;

const BOOLEAN: u8 = 1;
const INTEGER: u8 = 1 << 1;
const FRACTION: u8 = 1 << 2;
/// A number that has an exponent, or is not finite.
const FLOAT: u8 = 1 << 3;
const DATE: u8 = 1 << 4;
const TIMESTAMP: u8 = 1 << 5;
const TEXT: u8 = 1 << 6;
const NUMBERS: u8 = INTEGER | FRACTION | FLOAT;
const MAX_DIGITS: usize = 38;
/// After so many values that are text, a column is not looked at any more.
const ENOUGH_TEXTS: u32 = 100;

#[derive(Debug, Default)]
pub(crate) struct Shape {
    kinds: u8,
    /// The most digits before a decimal point.
    whole: usize,
    /// The most digits after a decimal point.
    scale: usize,
    exceeds_bigint: bool,
    exceeds_double: bool,
    /// The number of values that were text.
    texts: u32,
    /// The first value that was text.
    example: String,
    /// The number of values that were not text.
    others: u32,
    item: Option<Box<Shape>>,
    members: Option<Box<Members>>,
}

#[derive(Debug, Default)]
struct Members {
    in_order: Vec<(String, Shape)>,
    by_lower_case: HashMap<String, usize>,
}

impl Shape {
    pub(super) fn of_cell(text: &str, spelling: &Spelling) -> Self {
        let mut shape = Self::default();
        shape.see_cell(text, spelling);
        shape
    }

    pub(super) fn see_cell(&mut self, text: &str, spelling: &Spelling) {
        let text = text.trim_ascii();
        if self.texts >= ENOUGH_TEXTS || text.is_empty() {
            return;
        }
        // Dates come first, since a pattern may make them of digits alone.
        if spelling.date(text).is_some() {
            self.see(DATE);
        } else if let Some(plain) = spelling.plain_number(text)
            && let Some(number) = Number::parse(&plain)
        {
            if number.is_code() {
                self.kinds = TEXT;
                self.texts = ENOUGH_TEXTS;
                self.example.clear();
            } else if spelling.point_is_doubtful
                && text.contains('.')
                && number.whole.len() <= 3
                && number.whole != "0"
            {
                self.see_text(text);
            } else {
                self.see_number(&number);
            }
        } else if is_special_float(text) {
            self.see_non_finite();
        } else if boolean(text).is_some() {
            self.see_boolean();
        } else if spelling.timestamp(text).is_some() {
            self.see(TIMESTAMP);
        } else {
            self.see_text(text);
        }
    }

    fn see(&mut self, kind: u8) {
        self.kinds |= kind;
        self.others = self.others.saturating_add(1);
    }

    pub(super) fn see_number(&mut self, number: &Number) {
        self.see(match (number.fraction, number.exponent) {
            (_, Some(_)) => FLOAT,
            (Some(_), None) => FRACTION,
            (None, None) => INTEGER,
        });
        self.whole = self.whole.max(number.whole.len());
        self.scale = self.scale.max(number.fraction.map_or(0, str::len));
        self.exceeds_bigint |= number.whole.len() > 18
            && number
                .scaled(0)
                .is_none_or(|value| i64::try_from(value).is_err());
        self.exceeds_double |= !number.fits_double();
    }

    pub(super) fn see_non_finite(&mut self) {
        self.see(FLOAT);
    }

    pub(super) fn see_boolean(&mut self) {
        self.see(BOOLEAN);
    }

    pub(super) fn see_text(&mut self, text: &str) {
        if self.texts == 0 {
            self.example = text.chars().take(40).collect();
        }
        self.kinds |= TEXT;
        self.texts = self.texts.saturating_add(1);
    }

    pub(super) fn see_array(&mut self) -> &mut Self {
        self.item.get_or_insert_default()
    }

    pub(super) fn see_object(&mut self) {
        self.members.get_or_insert_default();
    }

    /// Returns the member of this name in any letter case, and whether the member is new.
    pub(super) fn member(&mut self, name: &str) -> (&mut Self, bool) {
        let Members {
            in_order,
            by_lower_case,
        } = &mut **self.members.get_or_insert_default();
        let known = by_lower_case.get(name).copied();
        let at = known.unwrap_or_else(|| {
            *by_lower_case
                .entry(name.to_lowercase())
                .or_insert(in_order.len())
        });
        let is_new = at == in_order.len();
        if is_new {
            in_order.push((name.to_owned(), Self::default()));
        }
        (&mut in_order[at].1, is_new)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.kinds == 0
    }

    /// Says whether most of the column's values are numbers, times or truth values.
    pub(super) fn is_typed(&self) -> bool {
        self.others > self.texts
    }

    /// Returns a notice for each column that is STRING although it looks like something else.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        let doubt = |(name, shape): &(String, Self)| {
            let example = &shape.example;
            let digits = example.chars().filter(|c| c.is_numeric()).count();
            // A JSON string is text by its writer's choice.
            let is_figure = !example.starts_with('"')
                && digits * 2 >= example.chars().count()
                && example.contains([',', '.', '/', ' ']);
            (!example.is_empty() && (shape.others >= shape.texts || is_figure)).then(|| {
                format!(
                    "column `{name}` is read as STRING because of '{example}'; OPTIONS (…) takes \
                     nullValue, decimal, thousands, dateFormat and timestampFormat"
                )
            })
        };
        self.members
            .iter()
            .flat_map(|members| &members.in_order)
            .filter_map(doubt)
    }

    pub fn merge(&mut self, other: Self) {
        self.kinds |= other.kinds;
        if self.texts == 0 {
            self.example = other.example;
        }
        self.texts = self.texts.saturating_add(other.texts);
        self.others = self.others.saturating_add(other.others);
        self.whole = self.whole.max(other.whole);
        self.scale = self.scale.max(other.scale);
        self.exceeds_bigint |= other.exceeds_bigint;
        self.exceeds_double |= other.exceeds_double;
        if let Some(item) = other.item {
            self.see_array().merge(*item);
        }
        if let Some(members) = other.members {
            self.see_object();
            for (name, shape) in members.in_order {
                self.member(&name).0.merge(shape);
            }
        }
    }

    /// Returns the members as fields. Unless they are `typed`, all flat values are text.
    pub fn fields(&self, typed: bool) -> Fields {
        let members = self.members.iter().flat_map(|members| &members.in_order);
        members
            .map(|(name, shape)| Field::new(name, shape.data_type(typed), true))
            .collect()
    }

    fn data_type(&self, typed: bool) -> DataType {
        match (self.kinds, &self.item, &self.members) {
            (0, Some(item), None) => DataType::new_list(item.data_type(typed), true),
            (0, None, Some(members)) if !members.in_order.is_empty() => {
                DataType::Struct(self.fields(typed))
            }
            (kinds @ 1.., None, None) if typed => match kinds {
                BOOLEAN => DataType::Boolean,
                DATE => DataType::Date32,
                _ if kinds & !(DATE | TIMESTAMP) == 0 => timestamp_type(Some("UTC")),
                _ if kinds & !NUMBERS != 0 => DataType::Utf8,
                INTEGER if !self.exceeds_bigint => DataType::Int64,
                _ if kinds != INTEGER && !self.exceeds_double => DataType::Float64,
                _ if kinds & FLOAT == 0 && self.whole + self.scale <= MAX_DIGITS => {
                    DataType::Decimal128(MAX_DIGITS as u8, self.scale as i8)
                }
                _ => DataType::Utf8,
            },
            _ => DataType::Utf8,
        }
    }
}
