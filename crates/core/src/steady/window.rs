//! Judges the histories of a command's sites and totals, each by the rule for a whole run.
//!
//! A pass is whatever the caller counts work by: a slice of time, a step, or a call of the driver.

use super::whole_run::{before_last_fall, before_teardown, deepest_fall, whole_run};
use super::{Climb, Floor, History, LONG_RUN, WholeRun};

/// The passes to judge.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// How many there were, and how many of those came before the shutdown.
    pub passes: u64,
    pub end: u64,
    /// Readings are samples, or come at no fixed point of the program's loop. So even in a short run,
    /// a leak does not raise each one.
    pub is_irregular: bool,
}

pub struct SiteRun<'a> {
    pub history: &'a History,
    /// The standard deviation that sampling gives its readings.
    pub noise: f64,
    /// A few blocks have all of its bytes.
    pub is_of_buffers: bool,
}

/// A rise of fewer standard deviations is taken for chance.
const SIGNIFICANT: f64 = 4.0;

impl Window {
    pub fn judge(&self, history: &History) -> WholeRun {
        self.of_lows(&self.lows(history), 0.0)
    }

    /// How far its floor rose from the first eighth to the last.
    pub fn rise(&self, history: &History) -> f64 {
        let lows = self.lows(history);
        let floor = Floor::of(before_teardown(&lows));
        floor.rise(lows.len() / 8, lows.len() - lows.len() / 8)
    }

    /// Each site that is not level, by its place. Sites that rise only together share their sum's verdict.
    pub fn judge_sites(&self, sites: &[SiteRun]) -> Vec<(usize, WholeRun)> {
        let (mut verdicts, mut rest) = (Vec::new(), Vec::new());
        let (mut sum, mut variance) = (self.lows(&History::default()), 0.0);
        for (place, site) in sites.iter().enumerate().filter(|(_, it)| !it.history.is_constant()) {
            let lows = self.lows(site.history);
            let may_be_enlarged = self.is_irregular && site.is_of_buffers;
            let enlarged = may_be_enlarged.then(|| self.enlargement(&lows)).flatten();
            match enlarged.map_or_else(|| self.of_lows(&lows, site.noise), WholeRun::Growing) {
                WholeRun::Level => {
                    sum.iter_mut().zip(&lows).for_each(|(sum, low)| *sum += low);
                    variance += site.noise * site.noise;
                    rest.push(place);
                }
                verdict => verdicts.push((place, verdict)),
            }
        }
        let together = self.of_lows(&sum, variance.sqrt());
        let Some(whole) = together.climb() else {
            verdicts.extend(self.judge_sum_at_pass_ends(sites, &rest, variance.sqrt()));
            return verdicts;
        };
        let length = History::slot_length(self.passes);
        let rises = Vec::from_iter(rest.into_iter().filter_map(|place| {
            let lows = self.lows(sites[place].history);
            let floor = Floor::of(before_teardown(&lows));
            let rise = floor.rise((whole.from / length) as usize, (whole.to / length) as usize + 1);
            let has_stayed = floor.noise(lows.len()) < rise;
            has_stayed.then_some((place, rise))
        }));
        verdicts.extend(apportion(together, &rises));
        verdicts
    }

    /// Memory that is replaced from two stacks in turn, as in training and in evaluation, lifts the floor
    /// of neither. Their sum at one moment shows it.
    fn judge_sum_at_pass_ends(
        &self,
        sites: &[SiteRun],
        places: &[usize],
        noise: f64,
    ) -> Vec<(usize, WholeRun)> {
        let (mut sum, mut rises) = (self.lows(&History::default()), Vec::new());
        for &place in places {
            let lasts = sites[place].history.lasts(self.passes, self.end);
            sum.iter_mut().zip(&lasts).for_each(|(sum, last)| *sum += last);
            let (early, late) = lasts.split_at(lasts.len() / 2);
            let mean = |part: &[i64]| part.iter().sum::<i64>() as f64 / part.len().max(1) as f64;
            rises.push((place, mean(late) - mean(early)));
        }
        let largest = rises.iter().map(|(_, rise)| *rise).fold(0.0, f64::max);
        rises.retain(|&(_, rise)| 32.0 * rise > largest);
        match self.of_lows(&sum, noise) {
            growth @ WholeRun::Growing(_) => apportion(growth, &rises).collect(),
            _ => Vec::new(),
        }
    }

    /// The bytes that these sites have lost at an even rate. Others may have gained them.
    pub fn even_loss(&self, sites: &[SiteRun]) -> f64 {
        let shrunk = sites.iter().filter(|site| site.history.at(self.end) < site.history.at(0));
        let mut losses = self.lows(&History::default());
        for site in shrunk {
            losses.iter_mut().zip(self.lows(site.history)).for_each(|(sum, low)| *sum -= low);
        }
        self.of_lows(&losses, 0.0).climb().map_or(0.0, |climb| climb.total)
    }

    /// Of a buffer that is made larger to the end of the run. Copying it takes ever longer, so it need
    /// not keep its pace. And the steps of one that doubles are too few to place exactly in time.
    fn enlargement(&self, lows: &[i64]) -> Option<Climb> {
        const STEPS_MIN: usize = 12;
        let lows = before_teardown(lows);
        let (floor, end) = (Floor::of(lows), lows.len());
        let (steps, late) = (floor.steps(1, end), floor.steps(end / 2, end));
        let goes_on = late.len() >= STEPS_MIN
            && 8 * late[late.len() - STEPS_MIN / 4].pass > 7 * end
            && 5.0 * floor.rise(end / 2, end) >= floor.rise(1, end)
            && floor.rise(1, end) > deepest_fall(lows) / 2.0;
        let last = steps.last_chunk::<4>()?;
        let paces =
            [0, 1, 2].map(|at| last[at].amount / (last[at + 1].pass - last[at].pass) as f64);
        let doubles = last.windows(2).all(|pair| pair[1].amount >= 1.4 * pair[0].amount)
            && paces.iter().all(|pace| (0.6..1.6).contains(&(pace / paces[2])))
            && last[0].pass <= end / 3
            && (end - last[3].pass) as f64 * paces[2] <= 1.1 * last[3].amount
            && floor.rise(1, end) > deepest_fall(lows);
        let (from, to) = if goes_on { (end / 2, end) } else { (last[2].pass, last[3].pass) };
        let rise = if goes_on { floor.rise(from, to) } else { last[2].amount };
        let length = History::slot_length(self.passes);
        let [from, to] = [from, to].map(|reading| (reading as u64).saturating_sub(1) * length);
        let (rate, total) = (rise / (to - from) as f64, floor.rise(1, end));
        (goes_on || doubles).then_some(Climb { rate, from, to, total })
    }

    fn lows(&self, history: &History) -> Vec<i64> {
        history.lows(self.passes, self.end)
    }

    fn of_lows(&self, lows: &[i64], noise: f64) -> WholeRun {
        // Most sites end here: nothing in the last half is above all of the first third.
        if lows[lows.len() / 2..].iter().max() <= lows[..lows.len() / 3].iter().max() {
            return WholeRun::Level;
        }
        let lows = if self.is_irregular { before_last_fall(before_teardown(lows)) } else { lows };
        let copies = if self.is_irregular { (4 * LONG_RUN).div_ceil(lows.len()) } else { 1 };
        // A large buffer may take several passes to copy, and is there twice meanwhile.
        let width = if self.is_irregular { lows.len() / 48 } else { 0 };
        let lowest =
            (0..lows.len()).filter_map(|at| lows[at.saturating_sub(width)..=at].iter().min());
        let readings = Vec::from_iter(lowest.flat_map(|&low| std::iter::repeat_n(low, copies)));
        let passes_each = History::slot_length(self.passes) as f64 / copies as f64;
        let in_passes = |reading: u64| (reading as f64 * passes_each) as u64;
        let verdict = whole_run(&readings).map(|Climb { rate, from, to, total }| Climb {
            rate: rate / passes_each,
            from: in_passes(from),
            to: in_passes(to),
            total,
        });
        let is_significant = verdict.climb().is_some_and(|it| it.total >= SIGNIFICANT * noise);
        if is_significant { verdict } else { WholeRun::Level }
    }
}

/// Gives each site its part of the verdict on their sum.
fn apportion(
    together: WholeRun,
    rises: &[(usize, f64)],
) -> impl Iterator<Item = (usize, WholeRun)> {
    let all: f64 = rises.iter().map(|(_, rise)| rise).sum();
    rises.iter().map(move |&(place, rise)| {
        let part =
            |it: Climb| Climb { rate: it.rate * rise / all, total: it.total * rise / all, ..it };
        (place, together.map(part))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(passes: u64, mut level: impl FnMut(u64) -> i64) -> History {
        let mut history = History::default();
        (0..passes).for_each(|pass| history.note(pass, level(pass)));
        history
    }

    fn window(passes: u64) -> Window {
        Window { passes, end: passes, is_irregular: true }
    }

    fn grows(verdict: WholeRun) -> bool {
        matches!(verdict, WholeRun::Growing(_) | WholeRun::GrowingLate(_))
    }

    /// The share of 200 seeds in which a site grows that gains a sample with this chance in each pass.
    fn share_that_grows(passes: u64, chance: impl Fn(f64) -> f64) -> f64 {
        let is_growth = |&seed: &u64| {
            let (mut rng, mut level) = (fastrand::Rng::with_seed(seed), 0);
            grows(window(passes).judge(&history(passes, |pass| {
                let chance = chance(pass as f64 / passes as f64) / 16.0;
                level += (0..16).filter(|_| rng.f64() < chance).count() as i64;
                level << 15
            })))
        };
        (0..200).filter(is_growth).count() as f64 / 200.0
    }

    #[test]
    fn a_sampled_leak_is_growth_from_40_samples() {
        for passes in [50, 500, 5000] {
            let each = 40.0 / passes as f64;
            assert!(share_that_grows(passes, |_| each) >= 0.95, "{passes}");
            let after_loading = |at| if at < 0.4 { 0.0 } else { 2.0 * each };
            assert!(share_that_grows(passes, after_loading) >= 0.95, "{passes}");
        }
    }

    #[test]
    fn a_sampled_load_or_cache_is_no_growth() {
        for passes in [50, 500, 5000] {
            let each = 400.0 / passes as f64;
            assert_eq!(share_that_grows(passes, |at| if at < 0.7 { each } else { 0.0 }), 0.0);
            let cache = share_that_grows(passes, |at| each * (-5.0 * at).exp());
            assert!(cache <= 0.01, "{passes}: {cache}");
        }
    }

    #[test]
    fn a_large_leak_is_growth_though_it_slows_the_program_down() {
        let by_root = |scale: f64| history(1000, |pass| (scale * (pass as f64).sqrt()) as i64);
        assert!(grows(window(1000).judge(&by_root(3e7))));
        let filled = history(1000, |pass| (1e9 * (1.0 - (-(pass as f64) / 250.0).exp())) as i64);
        assert!(!grows(window(1000).judge(&filled)));
    }

    #[test]
    fn a_few_large_blocks_at_uneven_times_are_growth_unless_they_stop() {
        let blocks = |times: &[u64]| {
            history(200, |pass| (times.iter().filter(|&&at| at <= pass).count() << 23) as i64)
        };
        assert!(grows(window(200).judge(&blocks(&[20, 47, 70, 99, 121, 150, 181]))));
        assert!(!grows(window(200).judge(&blocks(&[20, 27, 40, 49, 61, 70, 81]))));
    }

    #[test]
    fn a_buffer_that_is_copied_into_a_larger_one_is_growth_unless_it_is_bounded() {
        let copied = |most: i64| {
            let mut history = History::default();
            for pass in 0..200 {
                let bytes = (1000 * pass as i64).min(most);
                history.note_each(pass, bytes);
                history.note_each(pass, bytes + bytes * fastrand::Rng::with_seed(pass).i64(0..2));
            }
            grows(window(200).judge(&history))
        };
        assert!(copied(i64::MAX) && !copied(50_000));
    }

    #[test]
    fn a_buffer_is_growth_if_it_is_enlarged_to_the_end_at_any_pace() {
        let is_growth = |passes, bytes: &dyn Fn(u64) -> i64| {
            let history = &history(passes, bytes);
            let site = SiteRun { history, noise: 0.0, is_of_buffers: true };
            window(passes).judge_sites(&[site]).iter().any(|it| grows(it.1))
        };
        for passes in (60..400).step_by(7) {
            for most in [u64::MAX, passes * 2 / 5] {
                let copied = |pass: u64| (1e6 * (pass.min(most) as f64).sqrt()) as i64;
                let doubled = |pass: u64| (3000 * (pass.min(most) + 5)).next_power_of_two() as i64;
                let found = [is_growth(passes, &copied), is_growth(passes, &doubled)];
                assert_eq!(found, [most == u64::MAX; 2], "{passes}, {most}");
            }
        }
    }

    #[test]
    fn a_leak_is_growth_wherever_the_last_reading_falls_in_the_teardown() {
        for passes in [20, 48, 100, 500] {
            for left in 0..passes {
                let ending = |most: u64| {
                    let level = |pass: u64| if pass + 1 < passes { pass } else { left };
                    history(passes, |pass| (level(pass).min(most) << 18) as i64)
                };
                assert!(grows(window(passes).judge(&ending(u64::MAX))), "{passes}, {left}");
                assert!(!grows(window(passes).judge(&ending(passes / 2))), "{passes}, {left}");
            }
        }
    }

    #[test]
    fn a_list_that_is_emptied_after_each_epoch_is_no_growth() {
        for epoch in (50..=500).step_by(10) {
            let verdict = window(1000).judge(&history(1000, |pass| (pass % epoch) as i64));
            assert!(!grows(verdict), "{epoch}: {verdict:?}");
        }
    }

    #[test]
    fn memory_that_moves_between_two_sites_is_growth_unless_it_is_bounded() {
        for passes in [100, 750, 5000] {
            let growing = |most: u64| {
                let mut sites = [History::default(), History::default()];
                for pass in 0..passes {
                    let (owner, bytes) = (usize::from(pass % 5 == 0), (1 + pass.min(most)) << 15);
                    sites[1 - owner].note_each(pass, 1);
                    sites[owner].note_each(pass, bytes as i64);
                }
                let run = |history| SiteRun { history, noise: 0.0, is_of_buffers: false };
                let verdicts = window(passes).judge_sites(&sites.each_ref().map(run));
                Vec::from_iter(verdicts.into_iter().filter(|it| grows(it.1)).map(|it| it.0))
            };
            assert_eq!([growing(u64::MAX), growing(passes / 2)], [vec![0, 1], vec![]], "{passes}");
        }
    }

    #[test]
    fn sites_that_each_gain_little_grow_together() {
        let growing = |passes_of_gain: u64| {
            let level = |site, pass| i64::from(site < passes_of_gain && pass > site) << 20;
            let sites = Vec::from_iter((0..300).map(|site| history(300, |pass| level(site, pass))));
            let runs = Vec::from_iter(sites.iter().map(|history| SiteRun {
                history,
                noise: 0.0,
                is_of_buffers: false,
            }));
            window(300).judge_sites(&runs).into_iter().filter(|it| grows(it.1)).count()
        };
        assert!(growing(300) > 200);
        assert_eq!(growing(100), 0);
    }
}
