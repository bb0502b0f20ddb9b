//! CPU time and memory of processes, and the state of the machine.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sysinfo::{
    CpuRefreshKind, MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System,
};

use crate::ledger::Accounts;
use crate::result::{Cost, Machine, ratio};

/// Watches some processes as one. Once any of them cannot be read, nothing is reported.
pub struct Meter {
    system: Option<System>,
    pids: Arc<Mutex<Vec<u32>>>,
    /// Whether processes may end. Each then keeps the CPU time of its last sample.
    mortal: bool,
    cpu_ms_by_pid: BTreeMap<Pid, u64>,
    idle_kib: u64,
    peak_kib: u64,
    cpu_ms: Option<u64>,
    cpu_ms_at_start: u64,
}

impl Meter {
    /// Takes the present memory as the idle size.
    pub fn new(pids: &[u32]) -> Self {
        Self::following(Arc::new(pids.to_vec().into()), false)
    }

    /// For a list that grows as nodes are started again.
    pub fn following(pids: Arc<Mutex<Vec<u32>>>, mortal: bool) -> Self {
        let mut meter = Self {
            system: System::new().ok(),
            pids,
            mortal,
            cpu_ms_by_pid: BTreeMap::new(),
            idle_kib: 0,
            peak_kib: 0,
            cpu_ms: None,
            cpu_ms_at_start: 0,
        };
        meter.sample();
        meter.idle_kib = meter.peak_kib;
        meter
    }

    pub fn is_readable(&self) -> bool {
        self.cpu_ms.is_some()
    }

    pub fn sample(&mut self) {
        let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
        let Some(system) = &mut self.system else { return };
        let mut pids: Vec<_> = self.pids.lock().iter().copied().map(Pid::from_u32).collect();
        pids.sort_unstable();
        pids.dedup();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, wanted);
        let processes: Vec<_> = pids.iter().filter_map(|&pid| system.process(pid)).collect();
        self.cpu_ms_by_pid
            .extend(processes.iter().map(|process| (process.pid(), process.accumulated_cpu_time())));
        self.peak_kib = self.peak_kib.max(processes.iter().map(|process| process.memory() / 1024).sum());
        self.cpu_ms = (!pids.is_empty() && (self.mortal || processes.len() == pids.len()))
            .then(|| self.cpu_ms_by_pid.values().sum());
    }

    pub fn start_counting(&mut self) {
        self.sample();
        self.cpu_ms_at_start = self.cpu_ms.unwrap_or(0);
    }

    /// The cost from [`Self::start_counting`] to the last sample.
    pub fn cost(&self, elapsed: Duration, accounts: &Accounts) -> Cost {
        let Some(cpu_ms) = self.cpu_ms else { return Cost::default() };
        // The kernel counts in ticks, so 0 means too little to measure.
        let cpu_ms = Some(cpu_ms.saturating_sub(self.cpu_ms_at_start)).filter(|&cpu_ms| cpu_ms > 0);
        Cost {
            idle_kib: Some(self.idle_kib),
            peak_kib: Some(self.peak_kib),
            kib_per_client: ratio((self.peak_kib - self.idle_kib) as f64, accounts.clients.connected as f64),
            ..cpu_ms
                .map(|cpu_ms| Cost::of_cpu(Duration::from_millis(cpu_ms), elapsed, accounts))
                .unwrap_or_default()
        }
    }
}

pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn machine() -> Machine {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted).ok();
    let cpus = system.as_ref().map(System::cpus);
    Machine {
        os: System::long_os_version().ok(),
        kernel: System::kernel_version().ok(),
        arch: System::cpu_arch(),
        cpu: cpus.and_then(<[_]>::first).map(|cpu| cpu.brand().trim().to_owned()),
        cores: cpus.map(|cpus| cpus.len() as u32),
        usable_cores: usable_cores() as u32,
        memory_mib: system.as_ref().map(|system| system.total_memory() >> 20),
    }
}

/// Linux's counters of CPU time that this process was denied. Elsewhere they are absent.
#[derive(Debug, Clone, Copy)]
pub struct Contention {
    /// Ticks stolen by the hypervisor, and all ticks.
    ticks: Option<(u64, u64)>,
    throttled_us: Option<u64>,
}

impl Contention {
    pub fn read() -> Self {
        let ticks = fs::read_to_string("/proc/stat").ok().and_then(|stat| {
            let ticks: Vec<u64> =
                stat.split_whitespace().skip(1).take(8).map_while(|word| word.parse().ok()).collect();
            Some((*ticks.get(7)?, ticks.iter().sum()))
        });
        let throttled_us = fs::read_to_string("/proc/self/cgroup")
            .ok()
            .and_then(|groups| groups.lines().find_map(throttled_us));
        Self { ticks, throttled_us }
    }

    pub fn steal_share_since(self, earlier: Self) -> Option<f64> {
        let (now, then) = self.ticks.zip(earlier.ticks)?;
        ratio(now.0.saturating_sub(then.0) as f64, now.1.saturating_sub(then.1) as f64)
    }

    pub fn throttled_ms_since(self, earlier: Self) -> Option<u64> {
        Some(self.throttled_us?.saturating_sub(earlier.throttled_us?) / 1000)
    }
}

/// From one line of `/proc/self/cgroup`, in version 2's layout or version 1's.
fn throttled_us(membership: &str) -> Option<u64> {
    let (controllers, group) = membership.split_once(':')?.1.split_once(':')?;
    let (field, per_us) =
        if controllers.is_empty() { ("throttled_usec ", 1) } else { ("throttled_time ", 1000) };
    let stat = fs::read_to_string(format!("/sys/fs/cgroup/{controllers}{group}/cpu.stat")).ok()?;
    stat.lines().find_map(|line| line.strip_prefix(field)?.parse::<u64>().ok()).map(|time| time / per_us)
}
