//! A stage's plan as bytes, and back as operators bound to one task.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use arrow::ipc::writer::DictionaryTracker;
use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost::Message;
use redeal_common::{Digest, Error, Fault, Hasher, TaskId};
use redeal_proto::{FileReading, Source};
use redeal_table::{Options, Reading};

use crate::errors::to_datafusion;
use crate::functions::{ContentRandom, FUNCTIONS, Random};
use crate::{InputExec, Inputs, dialect};

/// Operators count their batches in rows, and a small pool must hold several batches of wide rows.
const POOL_BYTES_PER_ROW: usize = 12 << 10;

pub fn encode_schema(schema: &Schema) -> Bytes {
    let mut dictionaries = DictionaryTracker::new(false);
    let encoded = IpcSchemaEncoder::new().with_dictionary_tracker(&mut dictionaries).schema_to_fb(schema);
    Bytes::copy_from_slice(encoded.finished_data())
}

pub fn decode_schema(bytes: &[u8]) -> Result<SchemaRef, Error> {
    let schema = arrow::ipc::root_as_schema(bytes).map_err(|error| Error::internal(format!("bad schema: {error}")))?;
    Ok(Arc::new(fb_to_schema(schema)))
}

pub(crate) fn encode_reading(Reading { format, options, columns, fields }: &Reading) -> FileReading {
    let rules = serde_json::json!([format, columns]).to_string();
    FileReading { rules, options: options.given().clone(), fields: encode_schema(&Schema::new(fields.clone())) }
}

pub fn decode_reading(FileReading { rules, options, fields }: FileReading) -> Result<Reading, Error> {
    let (format, columns) = serde_json::from_str(&rules).map_err(Error::internal)?;
    Ok(Reading { format, options: Options::new(&options)?, columns, fields: decode_schema(&fields)?.fields().clone() })
}

pub fn task_context(timezone: &str, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    let (aggregates, windows) = (FUNCTIONS.aggregates.clone(), FUNCTIONS.windows.clone());
    let mut config = dialect::session_config(timezone);
    if let MemoryLimit::Finite(bytes) = runtime.memory_pool.memory_limit() {
        config = config.with_batch_size((bytes / POOL_BYTES_PER_ROW).clamp(128, 8192));
    }
    Arc::new(TaskContext::new(
        None,
        String::new(),
        config,
        HashMap::new(),
        FUNCTIONS.higher_order.clone(),
        aggregates,
        windows,
        runtime,
    ))
}

pub(crate) fn encode_plan(plan: Arc<dyn ExecutionPlan>) -> Result<Bytes> {
    physical_plan_to_bytes_with_extension_codec(plan, &Codec(None))
}

/// Binds the plan's leaves to `inputs`, and keys its random generators with `seed`.
pub fn decode_plan(
    bytes: &[u8],
    context: &TaskContext,
    task: TaskId,
    seed: Digest,
    inputs: Arc<dyn Inputs>,
) -> Result<Arc<dyn ExecutionPlan>> {
    physical_plan_from_bytes_with_extension_codec(bytes, context, &Codec(Some(Binding { task, seed, inputs })))
}

pub(crate) fn encode_predicate(predicate: &Arc<dyn PhysicalExpr>) -> Result<Bytes> {
    Ok(serialize_physical_expr(predicate, &Codec(None))?.encode_to_vec().into())
}

pub(crate) fn decode_predicate(bytes: &[u8], schema: &Schema, timezone: &str) -> Result<Arc<dyn PhysicalExpr>> {
    let node = PhysicalExprNode::decode(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
    parse_physical_expr(&node, &task_context(timezone, Arc::default()), schema, &Codec(None))
}

struct Binding {
    task: TaskId,
    seed: Digest,
    inputs: Arc<dyn Inputs>,
}

/// Decodes inputs and generators only with a binding.
struct Codec(Option<Binding>);

/// Functions travel by identity, never by name: DataFusion and datafusion-spark use the same names for different ones.
#[derive(Message)]
struct Function {
    /// The position among all functions without state.
    #[prost(uint32, optional, tag = "1")]
    position: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    call_site: Option<u32>,
    #[prost(uint64, optional, tag = "3")]
    content_key: Option<u64>,
}

impl Codec {
    fn binding(&self) -> Result<&Binding> {
        self.0.as_ref().ok_or_else(|| internal_datafusion_err!("a plan was decoded outside a task"))
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let input = node.downcast_ref::<InputExec>();
        let input =
            input.ok_or_else(|| to_datafusion(crate::errors::unsupported(format!("the operator {}", node.name()))))?;
        let reading = input.reading.as_deref().map(encode_reading);
        buffer.extend(Source { schema: encode_schema(&input.schema()), stage: input.stage, reading }.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = Source::decode(buffer).map_err(|error| internal_datafusion_err!("{error}"))?;
        let schema = decode_schema(&source.schema).map_err(to_datafusion)?;
        let mut input = InputExec::in_task(source.stage, schema, Arc::clone(&self.binding()?.inputs));
        input.reading = source.reading.map(decode_reading).transpose().map_err(to_datafusion)?.map(Arc::new);
        Ok(Arc::new(input))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        let inner: &dyn Any = function.inner().as_ref();
        let encoded = Function {
            position: FUNCTIONS.position(function),
            call_site: inner.downcast_ref::<Random>().map(|random| random.call_site),
            content_key: inner.downcast_ref::<ContentRandom>().map(|random| random.key),
        };
        if encoded.encoded_len() == 0 {
            return Err(to_datafusion(crate::errors::unsupported(format!("the function {}", function.name()))));
        }
        buffer.extend(encoded.encode_to_vec());
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, buffer: &[u8]) -> Result<Arc<ScalarUDF>> {
        let noise =
            Fault::UnseededRand.planted().map(|_| Hasher::default().raw(uuid::Uuid::new_v4().as_bytes()).finish());
        let function = match Function::decode(buffer) {
            Ok(Function { position: Some(position), .. }) => FUNCTIONS.at(position),
            Ok(Function { call_site: Some(site), .. }) => {
                let Binding { task, seed, .. } = self.binding()?;
                Random::named(name, site, noise.unwrap_or(*seed), (task.stage, task.index))
            }
            Ok(Function { content_key: Some(key), .. }) => {
                Some(ContentRandom::keyed(noise.map_or(key, |noise| noise.prefix())))
            }
            _ => None,
        };
        function.ok_or_else(|| internal_datafusion_err!("the function {name} cannot be decoded"))
    }
}
