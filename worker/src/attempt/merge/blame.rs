//! Chooses the sets of changes to check, so as to find the smallest that fails. It runs nothing itself.
//!
//! The search assumes that a change which breaks the check is not mended by a later one. The set that it names is
//! always one that was seen to fail.

use std::collections::HashMap;

use baton_proto::merge::Lineage;

/// The most sets that are checked, which is enough to find a set of three among 20,000.
const MOST_TRIALS: usize = 64;

/// What the check made of one set of changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TrialVerdict {
    Passes,
    Fails,
}

/// A search under way. Its sets are indexes into the lineage's trees, in the order in which they are merged.
pub(super) struct BlameSearch<'a> {
    lineage: &'a Lineage,
    heads: &'a [usize],
    /// The verdict on each set that was tried.
    verdicts: HashMap<Vec<usize>, TrialVerdict>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Suspects {
    pub culprits: Vec<usize>,
    pub minimal: bool,
}

/// The search is replayed over the verdicts so far, until it comes to a set that has none.
type UnlessUntried<T> = Result<T, Untried>;
struct Untried(Vec<usize>);

impl<'a> BlameSearch<'a> {
    /// Starts a search, given that the merge of all `heads` fails.
    pub fn new(lineage: &'a Lineage, heads: &'a [usize]) -> Self {
        Self { lineage, heads, verdicts: HashMap::from([(heads.to_vec(), TrialVerdict::Fails)]) }
    }

    /// The next set to check, or `None` once the search is over or at its limit.
    pub fn next(&self) -> Option<Vec<usize>> {
        self.replay(&mut None).err().map(|untried| untried.0).filter(|_| self.verdicts.len() <= MOST_TRIALS)
    }

    pub fn record(&mut self, set: Vec<usize>, verdict: TrialVerdict) {
        self.verdicts.insert(set, verdict);
    }

    pub fn finding(&self) -> Suspects {
        let mut best = None;
        // A replay that is cut short still leaves the best set so far.
        let _ = self.replay(&mut best);
        let failing = self.verdicts.iter().filter(|(_, verdict)| **verdict == TrialVerdict::Fails).map(|(set, _)| set);
        let shortest = || failing.min_by_key(|set| (set.len(), *set)).cloned().unwrap_or_default();
        Suspects { minimal: best.is_some(), culprits: best.unwrap_or_else(shortest) }
    }

    fn fails(&self, set: Vec<usize>) -> UnlessUntried<bool> {
        self.verdicts.get(&set).map(|verdict| *verdict == TrialVerdict::Fails).ok_or(Untried(set))
    }

    fn replay(&self, best: &mut Option<Vec<usize>>) -> UnlessUntried<()> {
        self.smallest(self.heads, best)?;
        while let Some(base) = best.as_deref().and_then(|culprits| self.shared_base(culprits)) {
            if !self.fails(vec![base])? {
                break;
            }
            *best = Some(if self.fails(Vec::new())? { Vec::new() } else { vec![base] });
        }
        Ok(())
    }

    /// A smaller set than the one found lacks one of its members, so each is left out in turn.
    fn smallest(&self, among: &[usize], best: &mut Option<Vec<usize>>) -> UnlessUntried<()> {
        let found = self.reduce(among)?;
        if best.as_ref().is_none_or(|best| found.len() < best.len()) {
            *best = Some(found.clone());
        }
        for member in found {
            let rest: Vec<usize> = among.iter().copied().filter(|head| *head != member).collect();
            if best.as_ref().is_some_and(|best| best.len() > 1) && self.fails(rest.clone())? {
                self.smallest(&rest, best)?;
            }
        }
        Ok(())
    }

    /// The shortest prefix of `among` that fails ends in a culprit, and the other culprits come before it.
    fn reduce(&self, mut among: &[usize]) -> UnlessUntried<Vec<usize>> {
        let mut found: Vec<usize> = Vec::new();
        loop {
            if !found.is_empty() && self.fails(found.clone())? {
                return Ok(found);
            }
            let mut low = 0;
            let mut high = among.len();
            while low < high {
                let middle = low + (high - low) / 2;
                (low, high) =
                    if self.fails([&among[..middle], &found].concat())? { (low, middle) } else { (middle + 1, high) };
            }
            let Some((culprit, before)) = among[..high].split_last() else { return Ok(found) };
            found.insert(0, *culprit);
            among = before;
        }
    }

    /// The first of several nodes with one `base` brings that node's change too, which may be the one at fault.
    fn shared_base(&self, culprits: &[usize]) -> Option<usize> {
        let ([culprit], trees) = (culprits, &self.lineage.trees) else { return None };
        let [base] = trees[*culprit].parents[..] else { return None };
        let mut siblings = self.heads.iter().filter(|head| trees[**head].parents == [base]);
        (siblings.next() == Some(culprit) && siblings.next().is_some()).then_some(base)
    }
}

#[cfg(test)]
mod tests {
    use baton_proto::{Source, merge::Ancestor};

    use super::*;

    /// Heads `1..=count` all have the base 0, if `based`. Gives the finding and the number of trials.
    fn search(count: usize, based: bool, fails: impl Fn(&[usize]) -> bool) -> (Suspects, usize) {
        let ancestor = |index: usize| Ancestor {
            fields: Default::default(),
            node: format!("n{index}").parse().unwrap(),
            tree: Source::EMPTY.as_tree(),
            parents: if based && index > 0 { vec![0] } else { vec![] },
        };
        let lineage = Lineage { trees: (0..=count).map(ancestor).collect(), heads: (1..=count).collect() };
        let mut search = BlameSearch::new(&lineage, &lineage.heads);
        let mut trials = 0;
        while let Some(set) = search.next() {
            let verdict = if fails(&set) { TrialVerdict::Fails } else { TrialVerdict::Passes };
            search.record(set, verdict);
            trials += 1;
        }
        let finding = search.finding();
        assert!(fails(&finding.culprits));
        (finding, trials)
    }

    #[test]
    fn one_culprit_among_forty_takes_seven_checks_after_the_one_that_failed() {
        for (culprit, based) in (1..=40).flat_map(|culprit| [(culprit, false), (culprit, true)]) {
            let (finding, trials) = search(40, based, |set| set.contains(&culprit));
            assert_eq!(finding, Suspects { culprits: vec![culprit], minimal: true });
            assert!(trials <= 7, "{culprit}: {trials}");
        }
    }

    #[test]
    fn a_pair_is_found_unless_one_change_breaks_it_alone() {
        for (a, b) in (1..=12).flat_map(|b| (1..b).map(move |a| (a, b))) {
            let pair = |set: &[usize]| set.contains(&a) && set.contains(&b);
            assert_eq!(search(13, false, pair).0.culprits, [a, b]);
            assert_eq!(search(13, false, |set| pair(set) || set.contains(&13)).0.culprits, [13]);
        }
    }

    #[test]
    fn the_source_or_a_shared_base_can_be_at_fault() {
        for count in [0, 1, 40] {
            assert_eq!(search(count, true, |_| true).0, Suspects { culprits: vec![], minimal: true });
        }
        assert_eq!(search(40, true, |set| !set.is_empty()).0.culprits, [0]);
    }

    #[test]
    fn a_search_that_meets_its_limit_says_so() {
        let (finding, trials) = search(400, false, |set| set.len() >= 200);
        assert_eq!((finding.minimal, trials), (false, MOST_TRIALS));
    }
}
