//! The `blackhole` connector: takes any change and keeps none.

use std::sync::Arc;

use freshet_data::{ChangeBatch, Result};
use freshet_plan::{Changelog, SinkTraits};

use crate::options::Use;
use crate::registry::{Connector, ConnectorSpec, Setting, Writable};
use crate::{Committable, Sink, SinkId, SinkWriter};

pub(crate) const SPEC: ConnectorSpec =
    ConnectorSpec { name: "blackhole", uses: &[Use::Sink], options: &[], configure: |_, _| Ok(Box::new(Blackhole)) };

struct Blackhole;

impl Connector for Blackhole {
    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for Blackhole {
    fn traits(&self) -> Result<SinkTraits> {
        Ok(SinkTraits::taking(Changelog::Retract))
    }

    fn sink(&self, _id: SinkId, _setting: Setting) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(Self))
    }
}

impl Sink for Blackhole {
    fn writer(&self, _index: u32, _parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self))
    }
}

impl SinkWriter for Blackhole {
    fn write(&mut self, _batch: &ChangeBatch) -> Result<()> {
        Ok(())
    }

    fn prepare(&mut self, _checkpoint: u64) -> Result<Vec<Committable>> {
        Ok(Vec::new())
    }
}
