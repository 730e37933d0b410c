//! The rule on simulated sites and counters. `LEAKGATE_SERIES` raises the number of seeds.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::*;

/// The live blocks of a site: the pass that made each, and its bytes.
type Blocks = VecDeque<(usize, i64)>;

/// A body too slow for overtime.
const SLOW: Plan = Plan { max_time: Duration::MAX, ..Plan::FULL };

fn site_under(plan: Plan, mut body: impl FnMut(usize, &mut Blocks)) -> (SiteTrend, usize) {
    let (mut blocks, mut floors) = (Blocks::new(), SiteFloors::new([0, 0]));
    let mut schedule = Schedule::new(plan);
    for pass in 1.. {
        body(pass, &mut blocks);
        // A site has blocks of one size, or a single block.
        let count = blocks.len() as i64;
        floors.push(pass, [blocks.front().map_or(0, |block| block.1) * count, count]);
        let trend = || {
            let mut survivors = Survivors::default();
            blocks.iter().for_each(|&(pass, bytes)| survivors.add(pass, bytes));
            floors.trend(pass, floors.needs_survivors(pass).then_some(survivors))
        };
        let (is_level, is_suspect) = (|| floors.is_level(pass), || !is_steady(trend()));
        if schedule.stop(pass, Duration::ZERO, is_level, is_suspect).is_some() {
            return (trend(), pass);
        }
    }
    unreachable!("the schedule ends every loop")
}

fn site(passes: usize, body: impl FnMut(usize, &mut Blocks)) -> SiteTrend {
    site_under(SLOW.exactly(passes), body).0
}

fn buffer(plan: Plan, mut bytes: impl FnMut(usize) -> usize) -> SiteTrend {
    site_under(plan, |pass, blocks| *blocks = [(pass, bytes(pass) as i64)].into()).0
}

fn counter(passes: i64, quantity: Quantity, reading: impl FnMut(i64) -> i64) -> Trend {
    Trend::of(&Floor::of(&Vec::from_iter((1..=passes).map(reading))), passes as usize, quantity)
}

fn grows(trend: SiteTrend) -> bool {
    matches!(trend, SiteTrend::Growing { .. })
}

fn is_steady(trend: SiteTrend) -> bool {
    matches!(trend, SiteTrend::Level | SiteTrend::Settling)
}

/// The share of the seeds for which it holds.
fn share(mut holds: impl FnMut(&mut Rng) -> bool) -> f64 {
    let seeds = std::env::var("LEAKGATE_SERIES").map_or(200, |count| count.parse().unwrap());
    let share = (0..seeds).filter(|&seed| holds(&mut Rng::with_seed(seed))).count() as f64;
    println!("{share} of {seeds}");
    share / seeds as f64
}

fn exponential(rng: &mut Rng, mean: f64) -> usize {
    (-mean * (1.0 - rng.f64()).ln()) as usize
}

#[test]
fn a_site_that_keeps_nothing_ends_the_loop_at_4096() {
    assert_eq!(site_under(SLOW, |_, _| ()), (SiteTrend::Level, 4096));
}

#[test]
fn a_block_a_pass_is_growth_at_that_rate_from_8_passes() {
    for passes in (8..200).chain([16_384]) {
        let trend = site(passes, |pass, blocks| blocks.push_back((pass, 24)));
        assert_eq!(trend, SiteTrend::Growing { bytes: 24.0, blocks: 1.0 }, "{passes}");
    }
}

#[test]
fn a_leak_at_random_intervals_is_growth() {
    for (plan, one_in, caught) in
        [(SLOW, 500, 0.95), (SLOW, 1000, 0.9), (SLOW.exactly(512), 40, 0.95)]
    {
        let is_caught = |rng: &mut Rng| {
            let body = |pass, blocks: &mut Blocks| {
                blocks.extend((rng.usize(..one_in) == 0).then_some((pass, 8)))
            };
            grows(site_under(plan, body).0)
        };
        assert!(share(is_caught) >= caught, "1 in {one_in}");
    }
}

#[test]
fn a_leak_at_regular_intervals_is_growth_at_its_rate_unless_it_ends() {
    for period in 2..=512 / 5 {
        for phase in [0, period / 2, period - 1] {
            let leak_until = |end| {
                site(512, |pass, blocks| {
                    blocks.extend((pass <= end && pass % period == phase).then_some((pass, 1)))
                })
            };
            let SiteTrend::Growing { blocks, .. } = leak_until(512) else { panic!("{period}") };
            assert!((blocks * period as f64 - 1.0).abs() < 1e-9, "{period}");
            assert!(is_steady(leak_until(200)), "{period}, {phase}");
        }
    }
}

#[test]
fn a_leak_in_bursts_is_growth() {
    for phase in (0..1000).step_by(50) {
        let body = |pass: usize, blocks: &mut Blocks| {
            blocks.extend(((pass + phase) % 1000 < 100).then_some((pass, 8)))
        };
        assert!(grows(site_under(SLOW, body).0), "{phase}");
    }
}

#[test]
fn the_passes_that_an_undecided_run_suggests_decide_it() {
    let mut undecided = 0;
    for (passes, period) in [(4, 1), (16, 2), (16, 3), (32, 4), (48, 10)] {
        let body =
            |pass, blocks: &mut Blocks| blocks.extend((pass % period == 0).then_some((pass, 8)));
        undecided += usize::from(matches!(site(passes, body), SiteTrend::Undecided { .. }));
        assert!(grows(site(passes_to_decide(passes), body)), "{passes}, {period}");
    }
    assert_eq!(undecided, 5);
}

#[test]
fn blocks_from_only_the_latest_passes_are_steady() {
    // A loader's queue of indices takes blocks once they are too large for Python's cached integers.
    let from = |first, most| {
        site(256, |pass, blocks| {
            blocks.extend((pass >= first && blocks.len() < most).then_some((pass, 32)))
        })
    };
    assert!(is_steady(from(252, 4)));
    assert!(!is_steady(from(230, usize::MAX)));
}

#[test]
fn a_leak_shows_among_the_turnover_of_its_own_site() {
    for passes in [16, 512] {
        let with_batches = |rng: &mut Rng, keeps: bool| {
            let mut batch = 0;
            site(passes, |pass, blocks| {
                blocks.truncate(blocks.len() - batch);
                batch = rng.usize(1..=16);
                blocks.extend(vec![(pass, 8); batch + usize::from(keeps)]);
            })
        };
        assert!(share(|rng| grows(with_batches(rng, true))) >= 0.9, "{passes}");
        assert_eq!(share(|rng| is_steady(with_batches(rng, false))), 1.0, "{passes}");
    }
}

#[test]
fn a_container_is_growth_whatever_it_adds_when_full_unless_it_is_bounded() {
    for (numerator, denominator) in [(2, 1), (3, 2), (9, 8)] {
        for head_start in (0..=1200).step_by(100) {
            let bounded_at = |bound: usize| {
                let mut capacity = 4;
                buffer(SLOW, |pass| {
                    while (pass + head_start).min(bound) > capacity {
                        capacity = capacity * numerator / denominator + 6;
                    }
                    8 * capacity
                })
            };
            let SiteTrend::Growing { bytes, .. } = bounded_at(usize::MAX) else {
                panic!("{numerator}/{denominator} from {head_start}")
            };
            assert!((7.9..8.1).contains(&bytes), "{bytes}");
            assert!(is_steady(bounded_at(7000)));
        }
    }
}

#[test]
fn a_container_is_never_steady_in_a_short_run() {
    for passes in 16..64 {
        let mut capacity = 0;
        let adding_an_eighth = buffer(SLOW.exactly(passes), |pass| {
            capacity = if 1000 * pass > capacity { 1125 * pass } else { capacity };
            capacity
        });
        assert!(!is_steady(adding_an_eighth), "{passes}");
        assert!(passes != 16 || grows(adding_an_eighth));
        assert!(!is_steady(buffer(SLOW.exactly(passes), usize::next_power_of_two)), "{passes}");
    }
}

#[test]
fn a_warm_up_does_not_hide_a_doubling_container() {
    for warmup in [1025, 2049, 2500, 3000, 4097, 5000, 10_000] {
        let capacity = |pass: usize| (pass + warmup).next_power_of_two();
        assert!(grows(buffer(SLOW.after_warmup(warmup), capacity)), "{warmup}");
    }
}

#[test]
fn ring_buffers_and_flushed_batches_are_steady() {
    for size in [10, 1000, 3000, 5000, 10_000, 15_000] {
        let ring = site_under(SLOW, |pass, blocks| {
            blocks.push_front((pass, 8));
            blocks.truncate(size);
        });
        let batch = site_under(SLOW, |pass, blocks| {
            blocks.push_front((pass, 8));
            blocks.truncate(pass % size);
        });
        assert!(is_steady(ring.0) && is_steady(batch.0), "{size}: {ring:?}, {batch:?}");
    }
}

#[test]
fn overtime_lets_a_large_cache_fill() {
    let filling = |size| {
        let body = |pass, blocks: &mut Blocks| blocks.extend((pass <= size).then_some((pass, 8)));
        site_under(Plan { max_time: Duration::MAX, ..Plan::CHECK }, body).0
    };
    assert!(is_steady(filling(20_000)) && is_steady(filling(200_000)));
    assert!(grows(filling(usize::MAX)));
}

#[test]
fn a_cache_of_random_keys_is_no_growth() {
    let cases = [(16, 8), (64, 10), (512, 100), (16_384, 1000), (16_384, 10_000)];
    for (passes, keys) in cases {
        let is_growth = |rng: &mut Rng| {
            let mut is_cached = vec![false; keys];
            grows(site(passes, |pass, blocks| {
                let was_cached = std::mem::replace(&mut is_cached[rng.usize(..keys)], true);
                blocks.extend((!was_cached).then_some((pass, 8)));
            }))
        };
        assert_eq!(share(is_growth), 0.0, "{keys} keys in {passes} passes");
    }
}

#[test]
fn sessions_with_random_lives_are_no_growth() {
    for (passes, life) in [(16, 2.0), (64, 10.0), (512, 50.0), (4096, 500.0)] {
        let is_growth = |rng: &mut Rng| {
            let mut ends = vec![0];
            grows(site(passes, |pass, blocks| {
                ends.push(pass + exponential(rng, life));
                blocks.push_back((pass, 8));
                blocks.retain(|&(born, _)| ends[born] > pass);
            }))
        };
        assert_eq!(share(is_growth), 0.0, "a life of {life} in {passes} passes");
    }
}

#[test]
fn a_reservoir_sample_is_steady() {
    let is_steady = |rng: &mut Rng| {
        is_steady(site(4096, |pass, blocks| match rng.usize(..pass) {
            _ if pass <= 200 => blocks.push_back((pass, 8)),
            place if place < 200 => blocks[place].0 = pass,
            _ => {}
        }))
    };
    assert_eq!(share(is_steady), 1.0);
}

#[test]
fn high_water_buffers_are_no_growth_and_seldom_undecided() {
    let uniform = |rng: &mut Rng| rng.usize(..1 << 20);
    for size in [uniform, |rng: &mut Rng| exponential(rng, 4096.0)] {
        for (passes, buffers) in [(16, 1), (512, 1), (512, 8), (4096, 1)] {
            let is_steady = |rng: &mut Rng| {
                let mut largest = vec![0; buffers];
                let trend = buffer(SLOW.exactly(passes), |_| {
                    largest.iter_mut().for_each(|bytes| *bytes = size(rng).max(*bytes));
                    largest.iter().sum()
                });
                assert!(!grows(trend), "{buffers} in {passes} passes");
                is_steady(trend)
            };
            assert!(share(is_steady) >= 0.995, "{buffers} in {passes} passes");
        }
    }
}

#[test]
fn threads_that_each_start_up_when_they_first_get_work_are_steady() {
    let is_steady = |rng: &mut Rng| {
        let mean = rng.f64() * 2000.0;
        let starts = [(); 8].map(|()| exponential(rng, mean));
        let body = |pass, blocks: &mut Blocks| {
            blocks.extend(starts.iter().filter(|&&start| start == pass).map(|_| (pass, 48)))
        };
        is_steady(site_under(SLOW, body).0)
    };
    assert_eq!(share(is_steady), 1.0);
}

#[test]
fn a_total_shows_a_leak_beside_a_cache_a_buffer_that_shrinks_or_noise() {
    let grows = |reading: &mut dyn FnMut(i64) -> i64| {
        counter(16_384, Quantity::Bytes, reading).growth().is_some()
    };
    assert!(grows(&mut |pass| pass + 1000 * pass.min(3000)));
    assert!(grows(&mut |pass| pass + if pass < 3000 { 1 << 20 } else { 0 }));
    assert_eq!(share(|rng| grows(&mut |pass| 256 * pass + rng.i64(0..1 << 20))), 1.0);
    assert_eq!(share(|rng| grows(&mut |_| rng.i64(0..1 << 20))), 0.0);
    let capacity = |items: i64| (items as u64).next_power_of_two() as i64;
    assert!(grows(&mut |pass| 4 * capacity(pass) + 17 * capacity(pass * 8 / 5)));
    assert!(grows(&mut |pass| capacity(pass) + 144 * i64::from(pass >= 5000)));
}

#[test]
fn a_coarse_total_must_rise_past_its_resolution_and_keep_its_pace() {
    let trend = |reading: fn(i64) -> i64| counter(16_384, Quantity::Coarse(1 << 18), reading);
    assert_eq!(trend(|pass| pass), Trend::Level);
    assert_eq!(trend(|pass| 48 * pass), Trend::Growing(48.0));
    assert_eq!(trend(|pass| ((pass as f64).sqrt() * 1e5) as i64), Trend::Settling);
}

#[test]
fn min_time_outlasts_the_pass_limit_and_max_time_cuts_it_short() {
    let end = |plan| {
        let mut schedule = Schedule::new(plan);
        (1..).find_map(|pass| {
            let elapsed = Duration::from_millis(pass as u64);
            Some((schedule.stop(pass, elapsed, || false, || true)?, pass))
        })
    };
    let seconds = Duration::from_secs;
    assert_eq!(end(Plan { min_time: seconds(50), ..Plan::FULL }), Some((Stop::Finished, 50_000)));
    assert_eq!(end(Plan { max_time: seconds(1), ..Plan::FULL }), Some((Stop::Time, 1000)));
    assert_eq!(end(Plan::CHECK), Some((Stop::Finished, 19_384)));
    assert_eq!(end(Plan::CHECK.exactly(16)), Some((Stop::Finished, 16)));
}

#[test]
fn extreme_readings_do_not_overflow() {
    let extremes = |pass| if pass % 2 == 0 { i64::MIN } else { i64::MAX };
    assert_eq!(counter(4096, Quantity::Count, extremes), Trend::Level);
}
