//! Decides who is blamed for a merged tree that is broken. It rechecks what the search finds before it accuses.

use std::collections::HashMap;

use baton_proto::{Failure, TreeId, merge::Lineage};

use super::blame::{BlameSearch, Suspects, TrialVerdict};
use crate::attempt::check::TrialResult;

/// The most sets of culprits that one merge looks for.
const MOST_SETS: usize = 100;

/// Runs the check on merges of some of the changes. A set holds indexes into the lineage's trees.
pub(super) trait Trials {
    async fn merge(&mut self, set: &[usize]) -> Result<TreeId, Failure>;
    /// Checks the tree that was merged last. `None` if there is no time left.
    async fn check(&mut self) -> Result<Option<TrialResult>, Failure>;
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Conclusion {
    /// The check both passed and failed on one tree.
    Flaky,
    SourceFails,
    /// The search met a limit. This set was seen to fail, and may hold innocent changes.
    Unconfirmed(Vec<usize>),
    /// Each set has failed twice. It comes with what its agents may be told.
    Accused {
        sets: Vec<(Vec<usize>, String)>,
        /// The heads that hold none of those changes, if their merge passes.
        sound: Option<Vec<usize>>,
    },
}

/// Why an inquiry ends early.
enum Halt {
    Flaky,
    AtLimit,
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(super) struct Inquiry<'a, T> {
    lineage: &'a Lineage,
    trials: &'a mut T,
    /// Whether each tree that was checked is broken.
    verdicts: HashMap<TreeId, bool>,
    last_passed: Vec<usize>,
    /// The smallest set of the search under way that was seen to fail.
    suspects: Vec<usize>,
    accused: Vec<(Vec<usize>, String)>,
}

impl<'a, T: Trials> Inquiry<'a, T> {
    /// Finds which of `heads`, whose merge is the tree `broken`, break it. It looks for further culprits while no more
    /// than `most_left_out` heads hold the changes that it has accused.
    pub async fn hold(
        lineage: &'a Lineage,
        trials: &'a mut T,
        (heads, broken): (&[usize], TreeId),
        most_left_out: usize,
    ) -> Result<Conclusion, Failure> {
        let mut inquiry = Self {
            lineage,
            trials,
            verdicts: HashMap::from([(broken, true)]),
            last_passed: Vec::new(),
            suspects: heads.to_vec(),
            accused: Vec::new(),
        };
        let sound = match inquiry.accuse(heads, most_left_out).await {
            Err(Halt::Failed(failure)) => return Err(failure),
            Err(Halt::Flaky) => return Ok(Conclusion::Flaky),
            Err(Halt::AtLimit) if inquiry.accused.is_empty() => return Ok(Conclusion::Unconfirmed(inquiry.suspects)),
            Err(Halt::AtLimit) => None,
            Ok(_) if inquiry.accused.is_empty() => return Ok(Conclusion::SourceFails),
            Ok(sound) => sound,
        };
        Ok(Conclusion::Accused { sets: inquiry.accused, sound })
    }

    async fn accuse(&mut self, heads: &[usize], most_left_out: usize) -> Result<Option<Vec<usize>>, Halt> {
        self.check(heads).await?;
        let mut rest = heads.to_vec();
        loop {
            let culprits = self.search(&rest).await?;
            let feedback = self.check(&culprits).await?.feedback;
            if culprits.is_empty() {
                return Ok(None);
            }
            rest = without(self.lineage, &rest, &culprits);
            let rest_is_broken = self.check(&rest).await?.broke;
            let goes_on = heads.len() - rest.len() <= most_left_out && self.accused.len() + 1 < MOST_SETS;
            if rest_is_broken {
                // No recheck has passed yet, so this could still be a check that mostly fails.
                self.check(&self.last_passed.clone()).await?;
            }
            self.accused.push((culprits, feedback));
            if !rest_is_broken || !goes_on {
                return Ok((!rest_is_broken).then_some(rest));
            }
        }
    }

    async fn search(&mut self, among: &[usize]) -> Result<Vec<usize>, Halt> {
        let mut search = BlameSearch::new(self.lineage, among);
        let mut searched = Ok(());
        while let Some(set) = search.next() {
            match self.is_broken(&set).await {
                Ok(broken) => search.record(set, if broken { TrialVerdict::Fails } else { TrialVerdict::Passes }),
                Err(halt) => {
                    searched = Err(halt);
                    break;
                }
            }
        }
        let Suspects { culprits, minimal } = search.finding();
        self.suspects.clone_from(&culprits);
        searched?;
        if minimal {
            return Ok(culprits);
        }
        // A check that has stopped failing makes every change look needed, and so uses up the trials.
        self.check(&culprits).await?;
        Err(Halt::AtLimit)
    }

    /// Checks the set's tree, unless that has a verdict.
    async fn is_broken(&mut self, set: &[usize]) -> Result<bool, Halt> {
        let tree = self.trials.merge(set).await?;
        match self.verdicts.get(&tree) {
            Some(broken) => Ok(*broken),
            None => Ok(self.check_merged(set, tree).await?.broke),
        }
    }

    /// Checks the set's tree, whatever is known of it.
    async fn check(&mut self, set: &[usize]) -> Result<TrialResult, Halt> {
        let tree = self.trials.merge(set).await?;
        self.check_merged(set, tree).await
    }

    async fn check_merged(&mut self, set: &[usize], tree: TreeId) -> Result<TrialResult, Halt> {
        let result = self.trials.check().await?.ok_or(Halt::AtLimit)?;
        if self.verdicts.insert(tree, result.broke).is_some_and(|before| before != result.broke) {
            return Err(Halt::Flaky);
        }
        if !result.broke {
            self.last_passed = set.to_vec();
        }
        Ok(result)
    }
}

/// The heads that are not culprits and build on none, as one that does would bring that change back.
fn without(lineage: &Lineage, heads: &[usize], culprits: &[usize]) -> Vec<usize> {
    let mut holds_culprit = vec![false; lineage.trees.len()];
    culprits.iter().for_each(|culprit| holds_culprit[*culprit] = true);
    for (index, tree) in lineage.trees.iter().enumerate() {
        holds_culprit[index] |= tree.parents.iter().any(|parent| holds_culprit[*parent]);
    }
    heads.iter().copied().filter(|head| !holds_culprit[*head]).collect()
}

#[cfg(test)]
mod tests {
    use baton_proto::{Digest, Source, merge::Ancestor};
    use futures::FutureExt;

    use super::*;

    /// `fails` is given a set, and how many checks came before. With `None` the time is up.
    struct Scripted<F> {
        fails: F,
        set: Vec<usize>,
        checks: usize,
    }

    fn tree_of(set: &[usize]) -> TreeId {
        Digest::of(format!("{set:?}").as_bytes()).hex()[..40].parse().unwrap()
    }

    impl<F: Fn(&[usize], usize) -> Option<bool>> Trials for Scripted<F> {
        async fn merge(&mut self, set: &[usize]) -> Result<TreeId, Failure> {
            self.set = set.to_vec();
            Ok(tree_of(set))
        }

        async fn check(&mut self) -> Result<Option<TrialResult>, Failure> {
            let broke = (self.fails)(&self.set, self.checks);
            self.checks += 1;
            Ok(broke.map(|broke| TrialResult { broke, feedback: format!("{:?}", self.set) }))
        }
    }

    /// Forty heads, of which the last builds on the one before. Gives the conclusion and the number of checks.
    fn hold(most_left_out: usize, fails: impl Fn(&[usize], usize) -> Option<bool>) -> (Conclusion, usize) {
        let ancestor = |index: usize| Ancestor {
            fields: Default::default(),
            node: format!("n{index}").parse().unwrap(),
            tree: Source::EMPTY.as_tree(),
            parents: if index == 39 { vec![38] } else { vec![] },
        };
        let lineage = Lineage { trees: (0..40).map(ancestor).collect(), heads: (0..40).collect() };
        let mut trials = Scripted { fails, set: Vec::new(), checks: 0 };
        let held = Inquiry::hold(&lineage, &mut trials, (&lineage.heads, tree_of(&lineage.heads)), most_left_out);
        (held.now_or_never().unwrap().unwrap(), trials.checks)
    }

    fn accused(culprits: &[usize], left_out: Option<&[usize]>) -> Conclusion {
        let sets = culprits.iter().map(|culprit| (vec![*culprit], format!("[{culprit}]"))).collect();
        let sound = left_out.map(|left_out| (0..40).filter(|head| !left_out.contains(head)).collect());
        Conclusion::Accused { sets, sound }
    }

    #[test]
    fn one_culprit_among_forty_takes_ten_checks_after_the_one_that_failed() {
        for culprit in 0..38 {
            let (conclusion, checks) = hold(0, |set, _| Some(set.contains(&culprit)));
            assert_eq!(conclusion, accused(&[culprit], Some(&[culprit])));
            assert!(checks <= 10, "{culprit}: {checks}");
        }
    }

    #[test]
    fn a_head_that_builds_on_a_culprit_goes_with_it() {
        assert_eq!(hold(0, |set, _| Some(set.iter().any(|head| *head >= 38))).0, accused(&[38], Some(&[38, 39])));
    }

    #[test]
    fn further_culprits_are_sought_only_within_the_limit() {
        let fails = |set: &[usize], _| Some([3, 17, 30].iter().any(|culprit| set.contains(culprit)));
        assert_eq!(hold(0, fails).0, accused(&[3], None));
        assert_eq!(hold(1, fails).0, accused(&[3, 17], None));
        assert_eq!(hold(3, fails).0, accused(&[3, 17, 30], Some(&[3, 17, 30])));
    }

    #[test]
    fn a_failure_that_does_not_repeat_is_never_blamed_on_a_change() {
        assert_eq!(hold(9, |_, _| Some(false)), (Conclusion::Flaky, 1));
        // The check fails for a while, and then stops or starts failing.
        for turn in 1..8 {
            assert_eq!(hold(9, |_, before| Some(before < turn)).0, Conclusion::Flaky, "{turn}");
            assert_eq!(hold(9, |_, before| Some(before != turn)).0, Conclusion::Flaky, "{turn}");
        }
        assert_eq!(hold(9, |_, _| Some(true)).0, Conclusion::SourceFails);
    }

    #[test]
    fn with_no_time_for_the_rechecks_nobody_is_accused() {
        let (_, needed) = hold(0, |set, _| Some(set.contains(&5)));
        for time in 0..needed {
            let (conclusion, _) = hold(0, |set, before| (before < time).then(|| set.contains(&5)));
            assert!(matches!(conclusion, Conclusion::Unconfirmed(set) if set.contains(&5)), "{time}");
        }
    }
}
