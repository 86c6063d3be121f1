/// A fault that a test can plant, to steer a job or to show that a check is what stops a wrong result.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Every attempt's `rand()` draws other values.
    UnseededRand,
    NoDigestCheck,
    NoLedgerCheck,
    /// The value is `N:PATH`. Writers from the Nth on wait, with their files staged, while the path exists.
    HoldWriters,
}

impl Fault {
    /// The value of the variable `REDEAL_FAULT_<name>`.
    #[cfg(feature = "faults")]
    pub fn planted(self) -> Option<String> {
        std::env::var(format!("REDEAL_FAULT_{self:?}")).ok()
    }

    /// Without the `faults` feature there are none, and the compiler drops the code behind them.
    #[cfg(not(feature = "faults"))]
    #[inline(always)]
    pub fn planted(self) -> Option<String> {
        None
    }
}
