use redeal_common::{Error, Result};

use crate::Location;

/// The folders that SQL may reach.
#[derive(Clone, Debug)]
pub struct Access {
    /// `None` for all of them.
    roots: Option<Vec<Location>>,
}

impl Access {
    pub fn everywhere() -> Self {
        Self { roots: None }
    }

    pub fn within(roots: impl IntoIterator<Item = Location>) -> Self {
        Self { roots: Some(roots.into_iter().map(|root| root.resolved()).collect()) }
    }

    /// Checks where a location really leads, after `..` and symbolic links.
    pub fn check(&self, location: &Location) -> Result<()> {
        let Some(roots) = &self.roots else { return Ok(()) };
        let real = location.resolved();
        if roots.iter().any(|root| real.below(root).is_some()) {
            return Ok(());
        }
        Err(Error::invalid(format!("{location} is outside the warehouse and the allowed paths"))
            .with_hint("start the coordinator with --allow-path for that folder"))
    }
}
