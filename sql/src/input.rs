//! The one kind of leaf in a stage's plan.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use redeal_common::StageId;
use redeal_formats::Reading;
use redeal_proto::{ReadSet, Split};
use redeal_storage::Location;
use redeal_table::{InputSnapshot, Partitioning as TablePartitioning};

use crate::stage::Tasks;

/// The column in which a scan gives the ids of its rows, for a statement that changes them.
///
/// A scan names a table's own columns in lower case, so none of them can have this name.
pub const ROW_ID: &str = "#ROW";

/// The column in which a scan gives the URI of each row's file. It is in capitals for the same
/// reason as [`ROW_ID`].
pub const FILE_NAME: &str = "#FILE";

/// Supplies the rows of a task's leaves.
pub trait Inputs: Send + Sync {
    /// Opens the output of the leaf's stage or, if the leaf has no stage, the task's splits.
    fn open(&self, leaf: &InputExec) -> Result<SendableRecordBatchStream>;
}

/// What the planner knows about a scan.
pub(crate) struct PlannedScan {
    pub name: String,
    pub tasks: Tasks,
    pub bytes: u64,
}

/// What a scan of a table has read. A job's receipt and its read set follow from these.
pub(crate) struct ScanRecord {
    pub input: InputSnapshot,
    /// The partition columns of what was scanned.
    pub partitioning: TablePartitioning,
    /// The partitions that the scan's filters let through.
    pub partitions: ReadSet,
    /// What those filters say of the columns that files hold.
    pub condition: redeal_formats::Condition,
    /// For a scan that gives the ids of its rows, the files that it reads, each whole.
    pub numbered_files: Option<Vec<Split>>,
    /// The folder in which the scan's bad records are kept, if it sets them aside.
    pub bad_records_folder: Option<Location>,
}

/// Reads a task's splits, or its share of another stage's output, in a fixed order.
pub struct InputExec {
    /// The stage whose output is read, unless the leaf reads splits.
    pub stage: Option<StageId>,
    /// How the splits are read, for a scan of files.
    pub reading: Option<Arc<Reading>>,
    /// What the planner knows of the rows. A task's leaf lacks it.
    pub(crate) scan: Option<PlannedScan>,
    /// What a scan of a table has read. A task's leaf lacks it.
    pub(crate) record: Option<Arc<ScanRecord>>,
    /// The source of the rows. Only a task's leaf has it.
    inputs: Option<Arc<dyn Inputs>>,
    properties: Arc<PlanProperties>,
}

impl InputExec {
    /// Makes a leaf that takes its rows from a task's inputs.
    pub fn in_task(stage: Option<StageId>, schema: SchemaRef, inputs: Arc<dyn Inputs>) -> Self {
        Self {
            inputs: Some(inputs),
            ..Self::new(stage, schema)
        }
    }

    /// Gives the leaf the order and the other properties of a plan that it stands for, which runs
    /// apart from the operators above the leaf.
    #[must_use]
    pub fn like(self, plan: &dyn ExecutionPlan) -> Self {
        Self {
            properties: Arc::clone(plan.properties()),
            ..self
        }
    }

    pub(crate) fn scan(schema: SchemaRef, scan: PlannedScan) -> Self {
        Self {
            scan: Some(scan),
            ..Self::new(None, schema)
        }
    }

    /// Says that rows with equal keys are in one task, which DataFusion then follows through the
    /// operators above.
    pub(crate) fn dealt_by(mut self, keys: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        if !keys.iter().any(is_volatile) {
            let properties = self.properties.as_ref().clone();
            self.properties = Arc::new(properties.with_partitioning(Partitioning::Hash(keys, 1)));
        }
        self
    }

    pub(crate) fn new(stage: Option<StageId>, schema: SchemaRef) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            stage,
            reading: None,
            scan: None,
            record: None,
            inputs: None,
            properties: Arc::new(properties),
        }
    }
}

impl fmt::Debug for InputExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.scan, self.stage) {
            (Some(scan), _) => write!(f, "Scan: {}", scan.name),
            (None, Some(stage)) => write!(f, "Read: stage {stage}"),
            (None, None) => write!(f, "Scan"),
        }
    }
}

impl DisplayAs for InputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for InputExec {
    fn name(&self) -> &str {
        "InputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let inputs = self
            .inputs
            .as_ref()
            .ok_or_else(|| internal_datafusion_err!("a plan ran outside a task"))?;
        inputs.open(self)
    }
}
