//! The rule on simulated series.

use fastrand::Rng;

use super::*;

const EXACT: Scale = Scale { resolution: 0, budget: 1 << 30 };

fn judge_with(plan: Plan, scale: Scale, mut reading: impl FnMut(i64) -> i64) -> (Trend, usize) {
    let mut rule = SteadyStateRule::new(plan, [scale]);
    for pass in 1.. {
        if let Some(stop) = rule.record(&[reading(pass)], Duration::from_millis(pass as u64)) {
            return (rule.trend(0, stop), rule.passes());
        }
    }
    unreachable!("the rule stops every loop")
}

fn judge(reading: impl FnMut(i64) -> i64) -> Trend {
    judge_with(Plan::FULL, EXACT, reading).0
}

fn judge_slow(passes: u64, reading: impl FnMut(i64) -> i64) -> Trend {
    judge_with(Plan { max_time: Duration::from_millis(passes), ..Plan::FULL }, EXACT, reading).0
}

fn grows(reading: impl FnMut(i64) -> i64) -> bool {
    matches!(judge(reading), Trend::Growing(_))
}

/// `LEAKGATE_SERIES` raises the number of seeds.
fn seeds() -> impl Iterator<Item = Rng> {
    let count = std::env::var("LEAKGATE_SERIES").map_or(200, |count| count.parse().unwrap());
    (0..count).map(Rng::with_seed)
}

#[test]
fn a_level_counter_is_cleared_at_4096() {
    assert_eq!(judge_with(Plan::FULL, EXACT, |_| 7), (Trend::Steady, 4096));
}

#[test]
fn one_unit_a_pass_is_growth_at_that_rate() {
    assert_eq!(judge_with(Plan::FULL, EXACT, |pass| pass), (Trend::Growing(1.0), 16_384));
}

#[test]
fn every_period_up_to_1024_is_growth() {
    for period in 1..=1024 {
        for phase in [0, period / 2, period - 1] {
            assert!(grows(|pass| (pass + phase) / period), "period {period}, phase {phase}");
        }
    }
}

#[test]
fn equal_steps_are_growth_up_to_a_period_of_3500() {
    for period in (1025..=1400).chain((1400..=3500).step_by(7)) {
        assert!(grows(|pass| 48 * (pass / period)), "period {period}");
    }
}

#[test]
fn stairs_are_growth_at_their_rate_in_a_short_run_unless_they_end() {
    let judge =
        |reading: &mut dyn FnMut(i64) -> i64| judge_with(Plan::FULL.exactly(512), EXACT, reading).0;
    let mut rng = Rng::with_seed(1);
    for period in 2..=512 / 5 {
        let (phase, rate) = (rng.i64(0..period), 1e6 / period as f64);
        let stairs = |pass: i64| 1_000_000 * ((pass + phase) / period);
        assert_eq!(judge(&mut |pass| stairs(pass)), Trend::Growing(rate), "{period}");
        let noisy = judge(&mut |pass| stairs(pass) + rng.i64(0..20_000));
        assert!(matches!(noisy, Trend::Growing(it) if (it / rate - 1.0).abs() < 0.02), "{period}");
        assert_eq!(judge(&mut |pass| stairs(pass.min(256))), Trend::Steady, "{period}");
        assert_eq!(judge(&mut |pass| stairs(pass) % 3_000_000), Trend::Steady, "{period}");
    }
}

#[test]
fn a_list_that_adds_an_eighth_when_full_is_growth_unless_it_is_bounded() {
    let judge_list = |length: &dyn Fn(i64) -> i64| {
        let mut capacity = 0;
        judge(|pass| {
            if length(pass) > capacity {
                capacity = length(pass) * 9 / 8 + 6;
            }
            8 * capacity
        })
    };
    for per_pass in [1, 8, 200] {
        for head_start in (0..=3000).step_by(100) {
            let trend = judge_list(&|pass| (pass + head_start) * per_pass);
            let is_near = |rate: f64| (0.99..1.15).contains(&(rate / (8 * per_pass) as f64));
            assert!(
                matches!(trend, Trend::Growing(rate) if is_near(rate)),
                "{head_start}: {trend:?}"
            );
            assert_eq!(
                judge_list(&|pass| (pass + head_start).min(11_000) * per_pass),
                Trend::Steady
            );
        }
    }
}

#[test]
fn a_doubling_container_is_growth_also_with_a_head_start() {
    for per_pass in [1, 3, 7, 100] {
        for head_start in (0..=1200).step_by(30) {
            let capacity = |pass| (((pass + head_start) * per_pass) as u64).next_power_of_two();
            assert!(grows(|pass| capacity(pass) as i64), "{per_pass} a pass from {head_start}");
        }
    }
}

#[test]
fn a_warm_up_does_not_hide_a_doubling_container() {
    for warmup in [1025, 2049, 2500, 3000, 4097, 5000, 10_000, 20_000, 65_536] {
        let plan = Plan { max_time: Duration::MAX, ..Plan::FULL }.after_warmup(warmup);
        let capacity = |pass| (pass as usize + warmup).next_power_of_two() as i64;
        assert!(matches!(judge_with(plan, EXACT, capacity).0, Trend::Growing(_)), "{warmup}");
        let bounded = |pass| capacity(pass).min(capacity(0));
        assert_eq!(judge_with(plan, EXACT, bounded).0, Trend::Steady, "{warmup}");
    }
}

#[test]
fn a_doubling_container_has_its_rate_also_under_noise() {
    for mut rng in seeds() {
        let trend =
            judge(|pass| 100 * (pass as u64 + 1).next_power_of_two() as i64 + rng.i64(0..100_000));
        assert!(matches!(trend, Trend::Growing(100.0..110.0)), "{trend:?}");
    }
}

#[test]
fn one_small_allocation_does_not_hide_a_doubling_container() {
    for stray_at in (3..16_384).step_by(16) {
        let capacity = |pass: i64| (pass as u64 + 1).next_power_of_two() as i64;
        assert!(grows(|pass| capacity(pass) + 144 * i64::from(pass >= stray_at)), "at {stray_at}");
    }
}

#[test]
fn two_containers_that_double_at_different_passes_are_growth() {
    let capacity = |items: i64| (items as u64).next_power_of_two() as i64;
    assert!(grows(|pass| 4 * capacity(pass) + 17 * capacity(pass * 8 / 5)));
}

#[test]
fn threads_that_each_start_up_when_they_first_get_work_are_steady() {
    for mut rng in seeds() {
        let (seed, spread) = (rng.get_seed(), rng.f64() * 8000.0);
        let starts = [(); 8].map(|()| (-spread * (1.0 - rng.f64()).ln()) as i64);
        let started = |pass| starts.iter().filter(|&&start| start <= pass).count() as i64;
        for bytes in [48, 4096] {
            assert_eq!(judge(|pass| bytes * started(pass)), Trend::Steady, "seed {seed}, {bytes}");
        }
    }
}

#[test]
fn a_small_leak_shows_through_noise() {
    for mut rng in seeds() {
        assert!(grows(|pass| 64 * pass + rng.i64(0..1 << 20)));
    }
}

#[test]
fn a_leak_shows_beside_a_cache_that_fills_or_a_buffer_that_shrinks() {
    assert!(grows(|pass| pass + 1000 * pass.min(3000)));
    assert!(grows(|pass| pass + if pass < 3000 { 1 << 20 } else { 0 }));
}

#[test]
fn bounded_shapes_are_steady() {
    for size in [10, 1000, 3000, 5000, 10_000] {
        assert_eq!(judge(|pass| pass.min(size)), Trend::Steady, "a cache of {size}");
        assert_eq!(judge(|pass| pass % size), Trend::Steady, "a batch of {size}");
    }
}

#[test]
fn noise_is_steady() {
    for mut rng in seeds() {
        assert_eq!(judge(|_| rng.i64(0..1 << 20)), Trend::Steady);
    }
}

#[test]
fn a_buffer_kept_at_the_largest_size_seen_is_steady() {
    let uniform = |rng: &mut Rng| rng.i64(0..1 << 20);
    let long_tailed = |rng: &mut Rng| (-4096.0 * (1.0 - rng.f64()).ln()) as i64;
    for size in [uniform, long_tailed] {
        for mut rng in seeds() {
            let (seed, mut largest) = (rng.get_seed(), 0);
            let trend = judge(|_| {
                largest = size(&mut rng).max(largest);
                largest
            });
            assert_eq!(trend, Trend::Steady, "seed {seed}");
        }
    }
}

#[test]
fn a_fast_leak_is_stopped_by_the_budget() {
    let step = 100 << 20;
    let verdict = judge_with(Plan::FULL, EXACT, |pass| pass * step);
    assert_eq!(verdict, (Trend::Growing(step as f64), 12));
}

#[test]
fn one_jump_past_the_budget_is_undecided() {
    assert!(matches!(judge(|pass| i64::from(pass > 50) << 31), Trend::Undecided(_)));
}

#[test]
fn a_slow_body_is_steady_only_with_16_level_passes() {
    assert_eq!(judge_slow(16, |_| 5), Trend::Steady);
    assert_eq!(judge_slow(15, |_| 5), Trend::Undecided(0.0));
    assert_eq!(judge_slow(60, |pass| 3 * pass), Trend::Undecided(3.0));
}

#[test]
fn two_cycles_that_beat_are_steady_at_the_time_limit() {
    // As a loader has them: a table that is purged when full, and a dip as each epoch starts.
    let beating = |pass: i64| 9 * (pass % 128) + if pass % 500 < 4 { 0 } else { 1200 };
    for passes in (8000..16_000).step_by(37) {
        let plan = Plan { max_time: Duration::from_millis(passes), ..Plan::FULL.exactly(16_384) };
        assert_eq!(judge_with(plan, EXACT, beating).0, Trend::Steady, "{passes}");
        let leaking = judge_with(plan, EXACT, |pass| beating(pass) + pass).0;
        assert!(matches!(leaking, Trend::Undecided(_)), "{passes}");
    }
}

#[test]
fn an_early_fall_is_no_noise_at_the_time_limit() {
    let trend = judge_slow(160, |pass| pass + if pass < 65 { 1 << 20 } else { 0 });
    assert!(matches!(trend, Trend::Undecided(_)), "{trend:?}");
}

#[test]
fn a_coarse_counter_must_rise_past_its_resolution() {
    let coarse = Scale { resolution: 1 << 18, ..EXACT };
    assert_eq!(judge_with(Plan::FULL, coarse, |pass| pass).0, Trend::Steady);
    assert_eq!(judge_with(Plan::FULL, coarse, |pass| 48 * pass).0, Trend::Growing(48.0));
}

#[test]
fn min_time_outlasts_the_pass_limit() {
    let plan = Plan { min_time: Duration::from_secs(50), ..Plan::FULL };
    let drained_by_a_timer = |pass| pass % 20_000;
    assert!(grows(drained_by_a_timer));
    assert_eq!(judge_with(plan, EXACT, drained_by_a_timer), (Trend::Steady, 50_000));
}

#[test]
fn extreme_readings_do_not_overflow() {
    let unlimited = Scale { budget: i64::MAX, ..EXACT };
    let extremes = |pass| if pass % 2 == 0 { i64::MIN } else { i64::MAX };
    assert_eq!(judge_with(Plan::FULL, unlimited, extremes).0, Trend::Steady);
}

#[test]
fn a_counter_that_is_read_only_now_and_then_keeps_its_rate() {
    let trend = |spreads: bool| {
        let mut rule = SteadyStateRule::new(Plan::FULL.exactly(1024), [EXACT]);
        let mut last_read = 0;
        for pass in 0..1024 {
            // The gaps widen with the run.
            if pass - last_read > pass / 64 {
                if spreads {
                    rule.spread_rise(0, (pass - last_read - 1) as usize, 3 * pass);
                }
                last_read = pass;
            }
            rule.record(&[3 * last_read], Duration::ZERO);
        }
        rule.trend(0, Stop::Finished)
    };
    assert_eq!(trend(true), Trend::Growing(3.0));
    assert_ne!(trend(false), Trend::Growing(3.0));
}
