//! The pools of stream-ordered memory.
//!
//! A freed block goes back to the device at once, so that a later use of it is seen. A pool only keeps
//! count of what it would have cached.

use std::collections::BTreeMap;

use leakgate_cudasim::{DriverError, Place};

use super::memory::Owned;
use super::virtual_memory::{Access, Location, Properties};
use super::{Machine, Storage, require};
use crate::entry::{Result, get, put};

/// A device's default pool has this handle, plus the device's number.
const FIRST_DEFAULT: u64 = 0x100;
const READ_AND_WRITE: u32 = 3;

// `CUmemPool_attribute`. Those before the threshold are switches, of the type `int`.
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED: u32 = 7;
const USED_HIGH: u32 = 8;

#[derive(Default)]
pub(super) struct Pools {
    by_handle: BTreeMap<u64, Pool>,
    /// For the devices whose current pool is not the default one.
    current: BTreeMap<usize, u64>,
}

struct Pool {
    device: usize,
    switches: [i32; 3],
    release_threshold: u64,
    /// Each is the bytes now, and at their highest.
    reserved: [u64; 2],
    used: [u64; 2],
    access: BTreeMap<Location, u32>,
}

impl Pool {
    fn new(device: usize) -> Self {
        let (reserved, used, access) = Default::default();
        Self { device, switches: [1; 3], release_threshold: 0, reserved, used, access }
    }

    fn trim_to(&mut self, bytes: u64) {
        self.reserved[0] = self.reserved[0].min(bytes).max(self.used[0]);
    }
}

impl Pools {
    /// What a device's pools have reserved and not handed out.
    pub fn cached_bytes(&self, device: usize) -> usize {
        let own = self.by_handle.values().filter(|pool| pool.device == device);
        own.map(|pool| (pool.reserved[0] - pool.used[0]) as usize).sum()
    }

    pub fn note_free(&mut self, pool: u64, bytes: usize) {
        if let Some(pool) = self.by_handle.get_mut(&pool) {
            pool.used[0] -= bytes as u64;
            pool.trim_to(pool.release_threshold);
        }
    }
}

impl Machine {
    pub fn free_bytes(&mut self, device: usize) -> Result<usize> {
        Ok(self.gpu.spare_bytes(device)?.saturating_sub(self.pools.cached_bytes(device)))
    }

    fn pool(&mut self, handle: u64) -> Result<&mut Pool> {
        self.pools.by_handle.get_mut(&handle).ok_or(DriverError::INVALID_VALUE)
    }

    pub fn default_pool(&mut self, device: i32) -> Result<u64> {
        let device = self.device(device)?;
        let handle = FIRST_DEFAULT + device as u64;
        self.pools.by_handle.entry(handle).or_insert_with(|| Pool::new(device));
        Ok(handle)
    }

    pub fn current_pool(&mut self, device: i32) -> Result<u64> {
        let chosen = self.pools.current.get(&self.device(device)?).copied();
        chosen.map_or_else(|| self.default_pool(device), Ok)
    }

    pub fn set_current_pool(&mut self, device: i32, pool: u64) -> Result {
        let device = self.device(device)?;
        require(self.pool(pool)?.device == device)
            .map(|()| _ = self.pools.current.insert(device, pool))
    }

    pub fn create_pool(&mut self, properties: Properties) -> Result<u64> {
        let Place::Device(device) = self.place_of(&properties)? else {
            return Err(DriverError::NOT_SUPPORTED);
        };
        let handle = self.new_handle();
        self.pools.by_handle.insert(handle, Pool::new(device));
        Ok(handle)
    }

    /// Its blocks stay until they are freed.
    pub fn destroy_pool(&mut self, handle: u64) -> Result {
        require(handle != FIRST_DEFAULT + self.pool(handle)?.device as u64)?;
        self.pools.by_handle.remove(&handle);
        self.pools.current.retain(|_, current| *current != handle);
        Ok(())
    }

    /// With no `pool`, from the current one of the stream's device.
    pub fn allocate_in_order(
        &mut self,
        bytes: usize,
        pool: Option<u64>,
        stream: u64,
    ) -> Result<u64> {
        let context = self.stream(stream)?.context;
        let device = self.device_of(context)?;
        let pool = pool.map_or_else(|| self.current_pool(device as i32), Ok)?;
        let device = self.pool(pool)?.device;
        if bytes == 0 {
            return Ok(0);
        }
        let address = self.allocate_owned(Owned {
            storage: Storage::StreamOrdered,
            bytes,
            context: 0,
            device,
            pool,
        })?;
        let Pool { used, reserved, .. } = self.pool(pool)?;
        used[0] += bytes as u64;
        (used[1], *reserved) = (used[1].max(used[0]), reserved.map(|it| it.max(used[0])));
        Ok(address)
    }

    pub fn trim_pool(&mut self, pool: u64, bytes: usize) -> Result {
        self.pool(pool).map(|pool| pool.trim_to(bytes as u64))
    }

    /// # Safety
    /// `value` is null, or has room for that attribute.
    pub unsafe fn read_pool_attribute(
        &mut self,
        pool: u64,
        attribute: u32,
        value: *mut u64,
    ) -> Result {
        let pool = self.pool(pool)?;
        // SAFETY: the caller's promise.
        unsafe {
            match attribute {
                1..RELEASE_THRESHOLD => put(value.cast(), pool.switches[attribute as usize - 1]),
                RELEASE_THRESHOLD => put(value, pool.release_threshold),
                RESERVED | RESERVED_HIGH => {
                    put(value, pool.reserved[(attribute - RESERVED) as usize])
                }
                USED | USED_HIGH => put(value, pool.used[(attribute - USED) as usize]),
                _ => Err(DriverError::NOT_SUPPORTED),
            }
        }
    }

    /// # Safety
    /// `value` is null, or holds that attribute.
    pub unsafe fn set_pool_attribute(
        &mut self,
        pool: u64,
        attribute: u32,
        value: *const u64,
    ) -> Result {
        let pool = self.pool(pool)?;
        // SAFETY: the caller's promise.
        unsafe {
            match attribute {
                1..RELEASE_THRESHOLD => pool.switches[attribute as usize - 1] = get(value.cast())?,
                RELEASE_THRESHOLD => pool.release_threshold = get(value)?,
                // A high-water mark can only be reset.
                RESERVED_HIGH if get(value)? == 0 => pool.reserved[1] = pool.reserved[0],
                USED_HIGH if get(value)? == 0 => pool.used[1] = pool.used[0],
                _ => return Err(DriverError::INVALID_VALUE),
            }
        }
        Ok(())
    }

    pub fn set_pool_access(&mut self, pool: u64, grants: &[Access]) -> Result {
        self.pool(pool)
            .map(|pool| pool.access.extend(grants.iter().map(|it| (it.location, it.flags))))
    }

    pub fn pool_access(&mut self, pool: u64, location: Location) -> Result<u32> {
        let pool = self.pool(pool)?;
        let is_own = location.device() == Some(pool.device as i32);
        Ok(if is_own { READ_AND_WRITE } else { pool.access.get(&location).copied().unwrap_or(0) })
    }
}
