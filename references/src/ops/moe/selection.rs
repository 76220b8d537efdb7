//! Which experts a token may be sent to, when their ranks are known only to within a budget.

use crate::budget::{Ball, UNIT_ROUNDOFF};

/// The best `top_k` experts from the best `top_groups` of `groups` equal groups.
#[derive(Clone, Copy)]
pub struct Selection {
    pub top_k: usize,
    pub groups: usize,
    pub top_groups: usize,
}

fn low(rank: &Ball) -> f64 {
    rank.value - rank.radius
}

fn high(rank: &Ball) -> f64 {
    rank.value + rank.radius
}

/// The places of the `count` largest values. NaN comes last, and among equals the lower place first.
fn largest(values: &[f64], mut places: Vec<usize>, count: usize) -> Vec<usize> {
    let key = |place: usize| (!values[place].is_nan(), values[place].max(f64::NEG_INFINITY) + 0.0);
    places.sort_by(|&a, &b| key(b).0.cmp(&key(a).0).then(key(b).1.total_cmp(&key(a).1)));
    places.truncate(count);
    places
}

impl Selection {
    /// Each group's sum of its best `top_k / top_groups` ranks. `lean` is 1 to round it up, and -1 for down.
    fn group_scores(self, ranks: &[Ball], end: fn(&Ball) -> f64, lean: f64) -> Vec<f64> {
        let count = self.top_k / self.top_groups;
        let score = |group: &[Ball]| {
            let ends: Vec<_> = group.iter().map(end).collect();
            let best = largest(&ends, (0..ends.len()).collect(), count).into_iter().map(|place| ends[place]);
            let rounding =
                (count - 1) as f64 * UNIT_ROUNDOFF * best.clone().map(|rank| Ball::exact(rank).size()).sum::<f64>();
            best.sum::<f64>() + lean * rounding
        };
        ranks.chunks(ranks.len() / self.groups).map(score).collect()
    }

    /// One valid choice.
    pub fn choose(self, ranks: &[Ball]) -> Vec<bool> {
        let (size, values) = (ranks.len() / self.groups, ranks.iter().map(|rank| rank.value).collect::<Vec<_>>());
        let mut groups = (0..self.groups).collect();
        if self.top_groups < self.groups {
            groups = largest(&self.group_scores(ranks, |rank| rank.value, 0.0), groups, self.top_groups);
            groups.sort_unstable();
        }
        let competing = groups.iter().flat_map(|group| group * size..(group + 1) * size).collect();
        let mut chosen = vec![false; ranks.len()];
        largest(&values, competing, self.top_k).into_iter().for_each(|expert| chosen[expert] = true);
        chosen
    }

    /// Whether ranks within their budgets, with some tie-break, lead to this choice.
    ///
    /// Ranks that have no order allow any `top_k` distinct experts.
    pub fn allows(self, ranks: &[Ball], chosen: &[bool]) -> bool {
        if chosen.iter().filter(|&&chosen| chosen).count() != self.top_k {
            return false;
        }
        // Libraries shut a group out by giving its experts -inf, which then ties with a real one.
        let limited = self.top_groups < self.groups;
        let huge = |rank: &Ball| rank.size() * self.top_k as f64 > f64::from(f32::MAX);
        if ranks.iter().any(|rank| rank.value.is_nan() || !rank.is_defined() || (limited && huge(rank))) {
            return true;
        }
        let weakest = ranks.iter().zip(chosen).filter(|(_, chosen)| **chosen).map(|(rank, _)| high(rank));
        let weakest = weakest.fold(f64::INFINITY, f64::min);
        let size = ranks.len() / self.groups;
        let members = |group: usize| group * size..(group + 1) * size;
        let may_compete = |group| members(group).all(|expert| chosen[expert] || low(&ranks[expert]) <= weakest);
        if !limited {
            return (0..self.groups).all(may_compete);
        }

        // Some threshold must part the groups that competed from the others.
        let (lows, highs) = (self.group_scores(ranks, low, -1.0), self.group_scores(ranks, high, 1.0));
        let groups: Vec<_> =
            (0..self.groups).map(|group| (chosen[members(group)].contains(&true), may_compete(group))).collect();
        lows.iter().any(|&threshold| {
            let must = |&group: &usize| groups[group].0 || lows[group] > threshold;
            let may = |&group: &usize| groups[group].1 && highs[group] >= threshold;
            let (needed, possible) = ((0..self.groups).filter(must), (0..self.groups).filter(may));
            needed.clone().all(|group| may(&group)) && (needed.count()..=possible.count()).contains(&self.top_groups)
        })
    }
}
