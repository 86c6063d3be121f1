//! Compiles each value of a pattern argument once.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use redeal_common::{Error, Result, check_cancelled};

use crate::Call;

/// The most patterns that are kept for an argument that differs from row to row.
const CAPACITY: usize = 128;

type Compile<T> = Box<dyn Fn(&str) -> Result<T> + Send + Sync>;

/// The compiled form of the values of one string argument.
pub(super) enum Compiled<T> {
    Constant(T),
    Varying {
        compile: Compile<T>,
        recent: Mutex<HashMap<String, T>>,
    },
}

impl<T> Compiled<T> {
    /// Compiles an argument now if it is constant, so that a bad pattern is refused before the job
    /// runs.
    pub fn new(
        call: &Call,
        position: usize,
        compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        match call
            .arguments
            .get(position)
            .and_then(|argument| argument.constant.as_ref()?.as_str())
        {
            Some(source) => compile(source)
                .map(Self::Constant)
                .map_err(|error| call.refusal(error.message)),
            None => Ok(Self::varying(compile)),
        }
    }

    /// Compiles each value when it is first needed.
    pub fn varying(compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static) -> Self {
        Self::Varying {
            compile: Box::new(compile),
            recent: Mutex::default(),
        }
    }

    /// The compiled argument, if it is constant.
    pub fn constant(&self) -> Option<&T> {
        match self {
            Self::Constant(compiled) => Some(compiled),
            Self::Varying { .. } => None,
        }
    }

    /// Runs an action on the compiled form of `source`, which is the argument's value in some row.
    #[inline]
    pub fn with<R>(&self, source: &str, action: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        let (compile, recent) = match self {
            Self::Constant(compiled) => return action(compiled),
            Self::Varying { compile, recent } => (compile, recent),
        };
        let mut recent = recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = recent.get(source) {
            return action(compiled);
        }
        check_cancelled()?;
        if recent.len() >= CAPACITY {
            recent.clear();
        }
        let compiled = compile(source).map_err(|error| Error::data(error.message))?;
        action(recent.entry(source.to_owned()).or_insert(compiled))
    }
}
