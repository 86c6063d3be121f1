//! The partitions of the default spec, as manifests hold them and as jobs spell them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::Result;

use super::manifest_writer::partition_types;
use super::metadata::Metadata;
use super::spec::Spec;
use super::values::Value;
use crate::interface::{
    DerivedPartition, Partition, Partitioning, from_hidden, parse_partition_values, to_hidden,
};

pub(super) struct Partitions {
    pub spec: Spec,
    /// The type of each of the spec's fields.
    types: Vec<DataType>,
    pub derived: Vec<DerivedPartition>,
    /// The hidden columns. A void field has none.
    pub hidden: Partitioning,
}

impl Partitions {
    /// Fails if redeal cannot compute the spec from these columns.
    pub fn of(metadata: &Metadata, columns: &Fields) -> Result<Self> {
        let spec = metadata.default_spec()?;
        let derived = spec.derived_partitions(columns)?;
        let hidden = |own: &DerivedPartition| own.hidden_column(columns).map(Arc::<Field>::new);
        Ok(Self {
            types: partition_types(metadata, spec)?,
            spec: spec.clone(),
            hidden: Partitioning {
                columns: derived.iter().map(hidden).collect::<Result<_>>()?,
            },
            derived,
        })
    }

    /// Returns the values of a job's partition, one for each of the spec's fields.
    pub fn values_of(&self, partition: &Partition) -> Result<Vec<Value>> {
        let mut spelled = self.hidden.columns.iter().zip(partition);
        let mut values = Vec::new();
        for (field, data_type) in self.spec.fields.iter().zip(&self.types) {
            let own = if field.is_void() {
                None
            } else {
                spelled.next()
            };
            values.push(match own {
                Some((column, text)) => {
                    let hidden = parse_partition_values(column, [text.as_deref()])?;
                    Value::at(&from_hidden(&hidden, data_type)?, 0)?
                }
                None => Value::Null,
            });
        }
        Ok(values)
    }

    /// Returns the values that all rows of another spec's partition have in this spec, if that
    /// partition decides them.
    pub fn place(&self, spec: &Spec, values: &[Value]) -> Option<Vec<Value>> {
        let projected = self.spec.project(spec, values);
        projected.map(Option::<&Value>::cloned).collect()
    }

    /// Undoes [`Self::values_of`].
    pub fn spell(&self, values: &[Value]) -> Result<Partition> {
        let mut columns = Vec::new();
        for ((field, data_type), value) in self.spec.fields.iter().zip(&self.types).zip(values) {
            if !field.is_void() {
                columns.push(to_hidden(&value.to_array(data_type)?)?);
            }
        }
        self.hidden.of_row(&columns, 0)
    }
}
