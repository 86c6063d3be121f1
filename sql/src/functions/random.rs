//! `rand()` and its kin, which give the same values whenever their task runs again.

use std::hash::{Hash, Hasher as StdHasher};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray};
use arrow::datatypes::{DataType, Float64Type, UInt64Type};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::{Digest, Hasher, StageId};

use crate::row_hash::finish;

/// One call of `rand`, `randn` or `uuid`. It draws a value for each row in turn, from a generator that is keyed by the
/// task's seed and the call's place in the statement.
#[derive(Debug)]
pub(crate) struct Random {
    name: &'static str,
    pub call_site: u32,
    seed: Digest,
    task: (StageId, u32),
    signature: Signature,
    generator: Mutex<Option<ChaCha8Rng>>,
}

impl Random {
    pub fn named(name: &str, call_site: u32, seed: Digest, task: (StageId, u32)) -> Option<Arc<ScalarUDF>> {
        let name = match name {
            "rand" | "random" => "rand",
            "randn" => "randn",
            "uuid" => "uuid",
            _ => return None,
        };
        let forms = vec![TypeSignature::Nullary, TypeSignature::Uniform(1, vec![DataType::Int64])];
        let signature = Signature::one_of(forms, Volatility::Volatile);
        Some(Arc::new(ScalarUDF::new_from_impl(Self {
            name,
            call_site,
            seed,
            task,
            signature,
            generator: Mutex::default(),
        })))
    }

    /// A seed in the call stands in for both the job's seed and the call site, as in Spark.
    fn start(&self, arguments: &[ColumnarValue]) -> Result<ChaCha8Rng> {
        let mut key = Hasher::default();
        match arguments {
            [] => key.raw(&self.seed.0).number(self.call_site.into()),
            [ColumnarValue::Scalar(ScalarValue::Int64(seed))] => {
                key.number(seed.unwrap_or(0) as u64).number(self.task.0.into()).number(self.task.1.into())
            }
            _ => return exec_err!("the seed of {}() must be a constant", self.name),
        };
        Ok(ChaCha8Rng::from_seed(key.finish().0))
    }
}

impl PartialEq for Random {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.call_site) == (other.name, other.call_site)
    }
}

impl Eq for Random {}

impl Hash for Random {
    fn hash<H: StdHasher>(&self, state: &mut H) {
        (self.name, self.call_site).hash(state);
    }
}

impl ScalarUDFImpl for Random {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.name == "uuid" { DataType::Utf8 } else { DataType::Float64 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut state = self.generator.lock().unwrap_or_else(PoisonError::into_inner);
        let generator = match state.take() {
            Some(generator) => state.insert(generator),
            None => state.insert(self.start(&call.args)?),
        };
        let rows = 0..call.number_rows;
        let values: ArrayRef = match self.name {
            "uuid" => Arc::new(StringArray::from_iter_values(rows.map(|_| uuid(generator)))),
            "randn" => Arc::new(Float64Array::from_iter_values(rows.map(|_| normal(generator)))),
            _ => Arc::new(Float64Array::from_iter_values(rows.map(|_| unit(generator.next_u64())))),
        };
        Ok(ColumnarValue::Array(values))
    }
}

/// Evenly in [0, 1).
fn unit(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1_u64 << 53) as f64
}

/// The Box-Muller transform.
fn normal(generator: &mut ChaCha8Rng) -> f64 {
    let radius = (-2.0 * (1.0 - unit(generator.next_u64())).ln()).sqrt();
    radius * (std::f64::consts::TAU * unit(generator.next_u64())).cos()
}

fn uuid(generator: &mut ChaCha8Rng) -> String {
    let mut bytes = [0; 16];
    generator.fill_bytes(&mut bytes);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// A `rand()` whose value comes from the hash of the row, so that equal rows draw the same one in every task.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ContentRandom {
    pub key: u64,
    signature: Signature,
}

impl ContentRandom {
    pub const NAME: &str = "rand_from_content";

    pub fn keyed(key: u64) -> Arc<ScalarUDF> {
        let signature = Signature::exact(vec![DataType::UInt64], Volatility::Immutable);
        Arc::new(ScalarUDF::new_from_impl(Self { key, signature }))
    }

    /// Stands in for a call of `rand`, with or without a seed of its own.
    pub fn replacing(call: &Random, own_seed: Option<String>) -> Arc<ScalarUDF> {
        let mut key = Hasher::default();
        match own_seed {
            Some(seed) => key.field(seed),
            None => key.raw(&call.seed.0).number(call.call_site.into()),
        };
        Self::keyed(ChaCha8Rng::from_seed(key.finish().0).next_u64())
    }
}

impl ScalarUDFImpl for ContentRandom {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [hashes] = datafusion::common::utils::take_function_args(Self::NAME, call.args)?;
        let hashes = hashes.into_array(call.number_rows)?;
        let values = hashes.as_primitive::<UInt64Type>().unary::<_, Float64Type>(|hash| unit(finish(hash ^ self.key)));
        Ok(ColumnarValue::Array(Arc::new(values)))
    }
}
