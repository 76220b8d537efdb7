//! One tensor's place in device memory, and what its bytes afterwards say about the kernel.

use std::ops::Range;

use te_check_references::{Role, Tensor, TensorSpec};

use super::image::{Body, Image};
use super::on_device::Digest;
use super::{Contents, DeviceStaging, View};
use crate::backend::Stop;
use crate::backend::device::{Device, Region};
use crate::bulk;

pub(super) struct Buffer {
    pub spec: TensorSpec,
    /// The output that it holds afterwards, if any. A workspace holds none, but may change.
    pub holds: Option<String>,
    /// For an input that is not one of the problem's own.
    pub contents: Option<Contents>,
    pub region: Region,
    /// The region as it was uploaded.
    pub image: Image,
    /// For an input, the hash of its rows as the device found them before any launch.
    pub hash: Option<u64>,
}

impl Buffer {
    /// Writes poison, and in it an input's rows or the zeros of an output that is accumulated into.
    pub fn upload(
        &mut self,
        device: &mut dyn Device,
        on_device: Option<&DeviceStaging>,
        input: Option<&Tensor>,
    ) -> Result<(), Stop> {
        match (self.spec.role, input) {
            (Role::In, Some(input)) => self.image.body = Body::Input(input.clone()),
            (Role::Zeroed, _) => self.image.body = Body::Zeros,
            _ => {}
        }
        if !on_device.is_some_and(|staging| staging.render(device, self.region, &self.image)) {
            self.image.make_input();
            device.write(self.region, &mut |offset, window| self.image.render(offset, window))?;
        }
        let digest =
            on_device.filter(|_| self.is_read_only()).and_then(|it| it.digest(device, self.region, &self.image));
        self.hash = digest.map(|digest| digest.hash);
        Ok(())
    }

    fn is_read_only(&self) -> bool {
        self.spec.role == Role::In && self.holds.is_none()
    }

    /// The output that it holds, and what was written where nothing may be. It is not read if the device finds it intact,
    /// and it holds nothing new.
    pub fn collect(
        &self,
        device: &mut dyn Device,
        on_device: Option<&DeviceStaging>,
    ) -> Result<(Option<Tensor>, Vec<String>), Stop> {
        let digested = on_device.and_then(|staging| Some((staging, staging.digest(device, self.region, &self.image)?)));
        let is_intact =
            |digest: &Digest| !digest.has_strays && (!self.is_read_only() || self.hash == Some(digest.hash));
        let Some((staging, Digest { hash, .. })) = digested.filter(|(_, digest)| is_intact(digest)) else {
            if self.is_read_only() {
                self.image.make_input();
            }
            return self.download(device);
        };
        let Some(name) = &self.holds else { return Ok((None, Vec::new())) };
        if let Some(same) = staging.earlier_output(name, hash) {
            return Ok((Some(same), Vec::new()));
        }
        let (output, faults) = self.download(device)?;
        output.iter().for_each(|output| staging.remember_output(name, hash, output));
        Ok((output, faults))
    }

    fn download(&self, device: &mut dyn Device) -> Result<(Option<Tensor>, Vec<String>), Stop> {
        let read_only = self.is_read_only();
        let (mut rows, mut intact) = (self.holds.as_ref().map(|_| Vec::with_capacity(self.spec.bytes())), true);
        device.read(self.region, &mut |offset, window| {
            intact &= self.image.is_intact(offset, window, read_only);
            rows.iter_mut().for_each(|rows| self.image.gather(offset, window, rows));
        })?;
        let output = rows.map(|rows| Tensor::from_bytes(self.spec.dtype, &self.spec.shape, rows));
        if intact {
            return Ok((output, Vec::new()));
        }
        let damage = Damage { buffer: self, before: self.image.whole(), after: device.read_whole(self.region)? };
        let faults = [damage.stray_write(), read_only.then(|| damage.changed_input()).flatten()];
        let faults: Vec<_> = faults.into_iter().flatten().collect();
        let unsteady = || vec!["a stray write after the launch had ended".to_owned()];
        Ok((output, if faults.is_empty() { unsteady() } else { faults }))
    }

    pub fn view(&self) -> View {
        let address = self.region.address + (self.image.start - self.region.before) as u64;
        View { address, stride: self.image.stride_bytes * 8 / self.spec.dtype.bits() }
    }
}

/// A region that has changed where it must not.
struct Damage<'a> {
    buffer: &'a Buffer,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Damage<'_> {
    /// The first and last byte of `range` that differ from what was uploaded.
    fn changes(&self, range: Range<usize>) -> Option<(usize, usize)> {
        if bulk::equal(&self.before[range.clone()], &self.after[range.clone()]) {
            return None;
        }
        let mut changed = range.filter(|&at| self.before[at] != self.after[at]);
        changed.next().map(|first| (first, changed.next_back().unwrap_or(first)))
    }

    fn stray_write(&self) -> Option<String> {
        let Buffer { spec, image, .. } = self.buffer;
        let element = spec.dtype.bytes(1);
        let end = image.row_places().last().map_or(image.start, |row| row.end);
        let past = |from: usize, (first, last): (usize, usize)| match (
            (first - from) / element + 1,
            (last - from) / element + 1,
        ) {
            (first, last) if first == last => format!("element {first}"),
            (first, last) => format!("elements {first} to {last}"),
        };
        if let Some(changed) = self.changes(end..image.len) {
            return Some(format!(
                "a stray write past the end of the buffer\nit hit {} after the last",
                past(end, changed)
            ));
        }
        if let Some((first, _)) = self.changes(0..image.start) {
            let back = (image.start - first).div_ceil(element);
            return Some(format!("a stray write before the start of the buffer\nit hit element -{back}"));
        }
        image.row_places().zip(image.row_places().skip(1)).enumerate().find_map(|(row, (this, next))| {
            let hit = past(this.end, self.changes(this.end..next.start)?);
            Some(format!("a stray write into the gap between rows\nit hit {hit} after the end of row {row}"))
        })
    }

    fn changed_input(&self) -> Option<String> {
        self.buffer.image.row_places().enumerate().find_map(|(row, range)| {
            let col = (self.changes(range.clone())?.0 - range.start) * 8 / self.buffer.spec.dtype.bits();
            Some(format!("this input was overwritten\nthe first change is in row {row}, column {col}"))
        })
    }
}
