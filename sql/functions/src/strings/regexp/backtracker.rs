//! Searches with `fancy-regex`, in a way that a cancelled job need not wait for.
//!
//! A search cannot be interrupted, and may take seconds. Each is therefore tried with few steps
//! first. The rare one that needs more starts again on a thread of its own, which a cancelled job
//! leaves to run out.

use std::ops::Range;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fancy_regex::{Regex, RuntimeError};
use redeal_common::{Error, Result, check_cancelled};

use super::pattern::{SIZE_LIMIT, unusable};
use super::translate::{Engine, translate};
use crate::strings::arguments::shown;

/// The most steps back that a search may take. It stops a pattern whose cost is exponential within
/// a few seconds.
const BACKTRACK_LIMIT: usize = 100_000_000;
/// The most steps back that a search may take on its caller's thread.
const QUICK_LIMIT: usize = 1_000_000;
const CANCELLATION_POLL: Duration = Duration::from_millis(50);

/// The place of each group of a match, from the whole match on. It is empty if there is no match.
pub(super) type GroupRanges = Vec<Option<Range<usize>>>;

type Outcome<T> = Result<T, GaveUp>;

/// The reason why a search has no result.
enum GaveUp {
    OutOfSteps,
    OutOfSpace,
}

impl From<fancy_regex::Error> for GaveUp {
    fn from(error: fancy_regex::Error) -> Self {
        match error {
            fancy_regex::Error::RuntimeError(RuntimeError::BacktrackLimitExceeded) => {
                Self::OutOfSteps
            }
            _ => Self::OutOfSpace,
        }
    }
}

/// One of Java's regular expressions, compiled for the engine that backtracks.
pub(super) struct Backtracker {
    source: String,
    quick: Regex,
    thorough: OnceLock<Result<Arc<Regex>>>,
}

impl Backtracker {
    pub fn new(source: &str) -> Result<Self> {
        Ok(Self {
            source: source.into(),
            quick: compile(source, QUICK_LIMIT)?,
            thorough: OnceLock::new(),
        })
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.search(text, |regex, text| Ok(regex.is_match(text)?))
    }

    /// Finds the first match that starts at `start` or later.
    pub fn find_at(&self, text: &str, start: usize) -> Result<GroupRanges> {
        self.search(text, move |regex, text| {
            let Some(groups) = regex.captures_from_pos(text, start)? else {
                return Ok(Vec::new());
            };
            let range = |index| groups.get(index).map(|group| group.range());
            Ok((0..groups.len()).map(range).collect())
        })
    }

    fn search<T: Send + 'static>(
        &self,
        text: &str,
        search: impl Fn(&Regex, &str) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        check_cancelled()?;
        let outcome = match search(&self.quick, text) {
            Err(GaveUp::OutOfSteps) => {
                let compile = || compile(&self.source, BACKTRACK_LIMIT).map(Arc::new);
                let regex = self.thorough.get_or_init(compile).clone()?;
                let text = text.to_owned();
                on_own_thread(move || search(&regex, &text))?
            }
            outcome => outcome,
        };
        outcome.map_err(|_| {
            Error::data(format!(
                "the regular expression {} takes too many steps on {}",
                shown(&self.source),
                shown(text)
            ))
        })
    }
}

/// Waits for the work until it is done or the job is cancelled.
fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, done) = channel();
    let run = move || {
        // The send fails only if the job has been cancelled.
        let _ = sender.send(work());
    };
    let thread = std::thread::Builder::new().name("regexp".into());
    thread
        .spawn(run)
        .map_err(|error| Error::io("start a thread", &error))?;
    loop {
        match done.recv_timeout(CANCELLATION_POLL) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Timeout) => check_cancelled()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::internal(
                    "the search for a regular expression panicked",
                ));
            }
        }
    }
}

fn compile(source: &str, most_steps: usize) -> Result<Regex> {
    let translation =
        translate(source, Engine::Backtracker).map_err(|reason| unusable(source, &reason))?;
    let mut builder = fancy_regex::RegexBuilder::new(&translation.source);
    builder
        .backtrack_limit(most_steps)
        .delegate_size_limit(SIZE_LIMIT);
    builder.backref_fold(Some(|letter| letter.to_ascii_lowercase()));
    builder.build().map_err(|error| {
        use fancy_regex::CompileError::{
            FeatureNotYetSupported, InvalidBackref, LookBehindNotConst,
        };
        let reason = match error {
            fancy_regex::Error::CompileError(cause) => match *cause {
                LookBehindNotConst | FeatureNotYetSupported(_) => {
                    "such a look-behind is not supported"
                }
                InvalidBackref(_) => "it refers back to a group that it lacks",
                _ => "it is too large",
            },
            _ => "it is too complex",
        };
        unusable(source, reason)
    })
}

#[cfg(test)]
mod tests {
    use redeal_common::Cancellation;

    use super::*;

    #[test]
    fn a_search_that_outlasts_the_quick_limit_still_finds_its_match() {
        let backtracker = Backtracker::new("^(?:(a|a(?=a))*(?<!a)b|a+(c))").unwrap();
        let text = "a".repeat(19) + "c";
        assert!(backtracker.quick.is_match(&text[..]).is_err());
        assert_eq!(
            backtracker.find_at(&text, 0).unwrap(),
            [Some(0..20), None, Some(19..20)]
        );
    }

    #[test]
    fn a_cancelled_job_does_not_wait_for_a_search() {
        let (_never_sent, blocked) = channel::<()>();
        let waited = Cancellation::when(|| true).run(|| on_own_thread(move || blocked.recv()));
        assert_eq!(waited, Err(Error::cancelled()));
    }
}
