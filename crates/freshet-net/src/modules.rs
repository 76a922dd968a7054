//! Where a storage keeps WebAssembly modules. A module is named by the hash of its code.

use freshet_data::Result;

use crate::Storage;

impl Storage {
    pub async fn put_module(&self, id: &str, code: &[u8]) -> Result<()> {
        self.module(id).put(code.to_vec().into()).await
    }

    pub async fn get_module(&self, id: &str) -> Result<Vec<u8>> {
        self.module(id).read().await.map(Into::into)
    }

    pub fn modules(&self) -> Self {
        self.join("modules")
    }

    pub fn module(&self, id: &str) -> Self {
        self.modules().join(&format!("{id}.wasm"))
    }
}
