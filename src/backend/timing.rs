//! Times staged work between device events.

use serde::{Deserialize, Serialize};

use super::staging::Staging;
use super::{Activity, Job, Stop};

/// Twice the largest cache of any supported GPU.
const EVICTING_BYTES: usize = 512 << 20;
const WARM_UPS: u32 = 3;

/// The seconds of each of at least one sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Times(Vec<f64>);

impl Times {
    /// `None` unless there are some, and all are positive.
    pub fn new(seconds: Vec<f64>) -> Option<Self> {
        (!seconds.is_empty() && seconds.iter().all(|&time| time > 0.0 && time.is_finite())).then_some(Self(seconds))
    }

    pub fn seconds(&self) -> &[f64] {
        &self.0
    }

    /// The time that this share of the samples stays under.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(fraction * (sorted.len() - 1) as f64).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Of this work and then the other.
    pub fn then(self, other: Self) -> Self {
        Self(self.0.iter().zip(other.0).map(|(first, second)| first + second).collect())
    }
}

impl Staging<'_> {
    /// The launches run as a graph, so that the host's time between them does not count.
    pub fn time(&mut self, job: &Job, launch: impl FnMut(&mut Self) -> Result<(), Stop>) -> Result<Times, Stop> {
        self.capture(launch)?;
        let evicting = self.device.allocate("the buffer that empties the cache", EVICTING_BYTES, self.trial)?;
        let sample = |_| {
            (job.announce)(Activity::Running("the captured graph".to_owned()));
            self.device.time_replay(evicting)
        };
        let mut seconds = (0..WARM_UPS + job.samples).map(sample).collect::<Result<Vec<_>, _>>()?;
        Times::new(seconds.split_off(WARM_UPS as usize))
            .ok_or_else(|| Stop::Unsupported("it took no time that events can measure".to_owned()))
    }
}
