//! Shares out the process's limit on open files, so that neither a crowd of clients nor a burst of
//! planning can take the descriptors that a commit needs.

use redeal_storage::footers_at_once;

/// These descriptors are for the runtimes, the listeners, etcd and the fetching of results.
const RESERVED: usize = 60;
/// A planner or a commit lists folders while it reads files.
const LISTINGS_PER_STEP: usize = 4;
/// Jobs take turns to plan, to plan with key queries, and to finish.
const KINDS_OF_TURN: usize = 3;

/// The most of each thing that a coordinator has open at once.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FileBudget {
    /// The connections of workers and clients.
    pub connections: usize,
    /// The connections to `--http`.
    pub page_connections: usize,
    /// The jobs that are under way. Their clients leave half of the connections to workers, and to
    /// clients that are to be refused.
    pub jobs: usize,
    /// The jobs that plan. As many again may plan with key queries, and commit or clean up.
    pub steps: usize,
}

impl FileBudget {
    pub fn of_this_process() -> Self {
        Self::within(redeal_common::open_file_limit())
    }

    fn within(limit: usize) -> Self {
        let connections = limit / 2;
        let page_connections = limit / 32;
        let for_steps = (limit - connections).saturating_sub(RESERVED);
        Self {
            connections,
            page_connections: page_connections.max(8),
            jobs: (connections / 2).max(1),
            steps: (for_steps.saturating_sub(page_connections)
                / files_per_step(limit)
                / KINDS_OF_TURN)
                .max(1),
        }
    }
}

fn files_per_step(limit: usize) -> usize {
    footers_at_once(limit) + LISTINGS_PER_STEP
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_the_limit_and_the_usual_limit_takes_the_default_number_of_jobs() {
        for limit in [256, 1024, 4096, 65_536, 1 << 20] {
            let budget = FileBudget::within(limit);
            let used = budget.connections
                + budget.page_connections
                + KINDS_OF_TURN * budget.steps * files_per_step(limit)
                + RESERVED;
            assert!(used <= limit, "{budget:?} is over {limit}");
        }
        let usual = FileBudget::within(1024);
        assert_eq!((usual.connections, usual.jobs, usual.steps), (512, 256, 7));
    }
}
