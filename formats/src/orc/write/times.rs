//! Chooses the zone that a stripe names, and encodes timestamps by it.
//!
//! A reader shows the time on the writer's clocks, which it works out from an instant and the
//! stripe's zone. A stripe of redeal's holds the times on the session's clocks, and names UTC, so
//! that no reader needs the same rules for a zone. Only a stripe with a time that those clocks show
//! twice names the session's zone, as Spark's do, so that a reader in that zone tells the two apart.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use redeal_common::{Error, Result};

use super::columns::Column;
use crate::stored::ORC_EPOCH;
use crate::time::hybrid::offset_in_old_java;
use crate::time::{DAY, SECOND, Zone};

pub(super) struct Clock<'a> {
    session: &'a Zone,
    stripe: &'a Zone,
    /// The second from which the stripe counts.
    epoch: i64,
}

/// A timestamp as a stripe holds it.
pub(super) struct StoredTime {
    pub seconds: i64,
    pub nanos: i64,
    /// The microseconds on the session's clocks, which statistics are made of.
    pub local: i64,
}

impl<'a> Clock<'a> {
    pub fn for_stripe(columns: &[Column], session: &'a Zone) -> Self {
        let has_instants =
            |own: &&Column| matches!(own.values.data_type(), DataType::Timestamp(_, Some(_)));
        let mut instants = columns.iter().filter(has_instants).flat_map(|own| {
            own.values
                .as_primitive::<TimestampMicrosecondType>()
                .values()
        });
        let needs_zone = !session.is_fixed() && instants.any(|own| is_shown_twice(*own, session));
        let stripe = if needs_zone { session } else { Zone::utc() };
        Self {
            session,
            stripe,
            epoch: stripe.to_instant(ORC_EPOCH) / SECOND,
        }
    }

    pub fn zone_name(&self) -> String {
        self.stripe.name().to_string()
    }

    /// Returns by how much the bounds of times must be widened. A reader turns a bound into an
    /// instant, and may take the wrong one of two.
    pub fn margin(&self) -> i64 {
        if self.stripe.is_fixed() { 0 } else { DAY }
    }

    pub fn store(&self, instant: i64) -> Result<StoredTime> {
        let out_of_range = || Error::data("it has a time that is out of range");
        let local = self
            .session
            .checked_to_local(instant)
            .ok_or_else(out_of_range)?;
        let stored = local.checked_sub(offset_in_old_java(self.stripe, instant));
        let stored = stored.ok_or_else(out_of_range)?;
        let mut seconds = stored.div_euclid(SECOND);
        let micros = stored.rem_euclid(SECOND);
        // Readers take a second off a time before 1970 that has milliseconds. Java's goes by the
        // instant for that, and C++'s by the clocks. Neither takes it off the second 0.
        if micros >= 1000 && stored.min(local) < 0 {
            if stored.max(local) >= -SECOND {
                return Err(Error::data(
                    "it has a time with a fraction so close to the start of 1970 that readers of \
                     ORC would be a second off",
                )
                .with_hint("cut the time with date_trunc('SECOND', …), or write Parquet"));
            }
            seconds += 1;
        }
        Ok(StoredTime {
            seconds: seconds - self.epoch,
            nanos: without_zeros(micros * 1000),
            local,
        })
    }
}

fn is_shown_twice(instant: i64, zone: &Zone) -> bool {
    let own = zone.offset_at(instant);
    [-DAY, DAY].into_iter().any(|shift| {
        let other = zone.offset_at(instant.saturating_add(shift));
        other != own && zone.offset_at(instant.saturating_add(own - other)) == other
    })
}

/// The lowest three bits say how many zeros, beyond the first, have been taken off the end.
fn without_zeros(mut nanos: i64) -> i64 {
    if nanos == 0 {
        return 0;
    }
    let mut zeros = 0;
    while nanos % 10 == 0 {
        nanos /= 10;
        zeros += 1;
    }
    nanos << 3 | (zeros - 1)
}
