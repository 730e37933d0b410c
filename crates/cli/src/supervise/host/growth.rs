//! Asks the rule which of a process's sites and totals grow.

use leakgate_core::steady::{Climb, History, WholeRun};

use super::clock::Span;
use super::{Gauge, Host};
use crate::supervise::process::Sites;
use crate::supervise::site::Site;

/// A last quarter that is shorter may be a program's last phase, such as an evaluation.
const LATE_SECONDS_MIN: f64 = 10.0;

#[derive(Clone, Copy)]
pub(super) struct SiteGrowth<'a> {
    pub number: u32,
    pub site: &'a Site,
    pub climb: Climb,
}

/// A process over the passes that are judged.
pub(super) struct Judge<'a> {
    pub host: &'a Host,
    pub sites: &'a Sites,
    pub span: Span,
}

pub(super) fn total(growths: &[SiteGrowth]) -> f64 {
    growths.iter().map(|growth| growth.climb.total).sum()
}

impl<'a> Judge<'a> {
    /// `None` if it has done too little work.
    pub fn of(host: &'a Host, sites: &'a Sites) -> Option<Self> {
        host.clock.is_enough().then_some(())?;
        let milliseconds = |pass| host.gauges.history(Gauge::Milliseconds as usize, 0).at(pass);
        Some(Self { host, sites, span: host.clock.span(sites, milliseconds)? })
    }

    pub fn history(&self, gauge: usize) -> &History {
        self.host.gauges.history(gauge, self.span.clock)
    }

    fn during(&self, gauge: Gauge, climb: &Climb) -> f64 {
        let history = self.history(gauge as usize);
        (history.at(climb.to) - history.at(climb.from)) as f64
    }

    pub fn seconds(&self, climb: &Climb) -> f64 {
        self.during(Gauge::Milliseconds, climb).max(1.0) / 1000.0
    }

    /// Its rise in a second, and in a step if there were any.
    pub fn rates(&self, climb: &Climb) -> (f64, Option<f64>) {
        let (rise, steps) =
            (climb.rate * (climb.to - climb.from) as f64, self.during(Gauge::Steps, climb));
        (rise / self.seconds(climb), (steps >= 2.0).then(|| rise / steps))
    }

    fn leak(&self, verdict: WholeRun) -> Option<Climb> {
        match verdict {
            WholeRun::Growing(climb) => Some(climb),
            WholeRun::GrowingLate(climb) if self.seconds(&climb) >= LATE_SECONDS_MIN => Some(climb),
            _ => None,
        }
    }

    pub fn gauge(&self, gauge: usize) -> Option<Climb> {
        self.leak(self.span.window.judge(self.history(gauge)))
    }

    pub fn rise(&self, gauge: Gauge) -> f64 {
        self.span.window.rise(self.history(gauge as usize))
    }

    fn chosen(&self, is_meant: impl Fn(&Site) -> bool) -> Vec<(u32, &'a Site)> {
        self.sites.iter().filter(|(_, site)| is_meant(site)).map(|(&at, site)| (at, site)).collect()
    }

    /// Those that leak, and those that rose evenly but not as a leak must. The largest come first.
    pub fn sites(&self, is_meant: impl Fn(&Site) -> bool) -> [Vec<SiteGrowth<'a>>; 2] {
        let (sites, mut lists) = (self.chosen(is_meant), [Vec::new(), Vec::new()]);
        let runs = Vec::from_iter(sites.iter().map(|(_, site)| site.run(self.span.clock)));
        for (place, verdict) in self.span.window.judge_sites(&runs) {
            let ((number, site), is_leak) = (sites[place], self.leak(verdict).is_some());
            lists[usize::from(!is_leak)].extend(verdict.climb().map(|climb| SiteGrowth {
                number,
                site,
                climb,
            }));
        }
        lists.map(largest_first)
    }

    /// What the heap's sites have gained from the middle of the run to its end. It is quick to work out.
    pub fn rough_gain(&self) -> f64 {
        let histories = self.sites.values().filter(|site| site.is_on_heap());
        let histories = histories.map(|site| &site.histories[self.span.clock]);
        let gains = histories.filter(|history| !history.is_constant()).map(|history| {
            let [a, b, c, d, e] =
                [4, 8, 13, 14, 15].map(|it| history.at(self.span.window.end * it / 16));
            (c.min(d).min(e) - a.max(b)).max(0)
        });
        gains.sum::<i64>() as f64
    }

    /// Whether other sites have lost as much, as when a cache that start-up filled is renewed.
    pub fn is_only_moved(&self, growths: &[SiteGrowth]) -> bool {
        let sites = self.chosen(Site::is_on_heap);
        let runs = Vec::from_iter(sites.iter().map(|(_, site)| site.run(self.span.clock)));
        self.span.window.even_loss(&runs) >= 0.75 * total(growths)
    }

    /// The sites whose floors have risen at all, for growth that no site accounts for by itself.
    pub fn risen(&self, is_meant: impl Fn(&Site) -> bool) -> Vec<SiteGrowth<'a>> {
        let window = self.span.window;
        let changed =
            self.chosen(|it| is_meant(it) && !it.histories[self.span.clock].is_constant());
        let growths = changed.into_iter().filter_map(|(number, site)| {
            let total = window.rise(&site.histories[self.span.clock]);
            let climb = Climb { rate: total / window.end as f64, from: 0, to: window.end, total };
            (total > 0.0).then_some(SiteGrowth { number, site, climb })
        });
        largest_first(growths.collect())
    }
}

fn largest_first(mut growths: Vec<SiteGrowth>) -> Vec<SiteGrowth> {
    growths.sort_by(|a, b| b.climb.total.total_cmp(&a.climb.total).then(a.number.cmp(&b.number)));
    growths
}
