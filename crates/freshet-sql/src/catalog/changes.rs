//! Creates, replaces, renames and drops tables and views.

use std::borrow::Cow;

use freshet_data::{Error, Result};

use super::{Catalog, Key, Object, check_kind, qualify};
use crate::syntax::ast::{Name, Path};
use crate::syntax::command::{IfExists, ObjectKind};

impl Catalog {
    /// As [`Self::find_kind`], for an object that is to be changed.
    pub fn find_own(&self, path: &Path, kind: ObjectKind) -> Result<(Key, Cow<'_, Object>)> {
        let key: Key = qualify(path, &self.current)?;
        if !self.is_temporary(&key) {
            self.check_changeable(&key[0], path)?;
        }
        self.find_kind(path, kind)
    }

    /// What the shared definitions have of that name, readable or not.
    fn shared_kind(&self, key: &Key) -> Option<ObjectKind> {
        let shared = self.below(key)?;
        shared.own(key).map(Object::kind).or(shared.unreadable.get(key).map(|(kind, _)| *kind))
    }

    pub fn create(&mut self, path: &Path, temporary: bool, if_exists: IfExists, object: Object) -> Result<()> {
        let key: Key = qualify(path, &self.current)?;
        if !temporary {
            self.check_changeable(&key[0], path)?;
            self.check_database(&key).map_err(|error| error.at(path.span()))?;
        }
        let shared = self.shared_kind(&key).filter(|_| self.lasting || if_exists == IfExists::MustReplace);
        let slot = (key, temporary);
        match (self.objects.get(&slot).map(|old| old.kind()).or(shared), if_exists) {
            (Some(_), IfExists::Keep) => return Ok(()),
            (Some(old), IfExists::Fail) => {
                let error = Error::invalid(format!("{old} \"{path}\" already exists")).at(path.span());
                return Err(error.with_hint("drop it first, or add IF NOT EXISTS"));
            }
            (Some(old), _) => check_kind(path, old, object.kind())?,
            (None, IfExists::MustReplace) => {
                let error = Error::invalid(format!("there is no table \"{path}\" to replace")).at(path.span());
                return Err(error.with_hint("write CREATE OR REPLACE TABLE"));
            }
            (None, _) => {}
        }
        self.objects.insert(slot, object.into());
        Ok(())
    }

    /// Puts `object` in place of the one that `key` finds.
    pub fn replace(&mut self, key: Key, object: Object) {
        let temporary = self.is_temporary(&key);
        self.objects.insert((key, temporary), object.into());
    }

    /// Only a temporary object uncovers what it hid.
    fn remove(&mut self, key: Key, temporary: bool) {
        self.hidden.extend((!temporary).then(|| key.to_vec()));
        self.objects.remove(&(key, temporary));
    }

    pub fn rename(&mut self, kind: ObjectKind, path: &Path, to: &Path) -> Result<()> {
        let (key, object) = self.find_own(path, kind)?;
        let (object, temporary) = (object.into_owned(), self.is_temporary(&key));
        let target: Key = qualify(to, &key)?;
        if target == key {
            return Err(Error::invalid(format!("{kind} \"{to}\" already exists")).at(to.span()));
        }
        let target = Path(target.map(|text| Name { text, span: to.span() }).into());
        self.create(&target, temporary, IfExists::Fail, object)?;
        self.remove(key, temporary);
        Ok(())
    }

    pub fn drop(&mut self, kind: ObjectKind, path: &Path, temporary: bool, if_exists: bool) -> Result<()> {
        let key: Key = qualify(path, &self.current)?;
        if !temporary && !self.is_temporary(&key) {
            self.check_changeable(&key[0], path)?;
        }
        let found = match self.own(&key) {
            None if self.shared_kind(&key) == Some(kind) => Ok(false),
            _ => self.find_own(path, kind).map(|_| self.is_temporary(&key)),
        };
        let refuse = |message: String, hint: &str| {
            let hint = format!("write DROP {hint}{}", kind.to_string().to_uppercase());
            Err(Error::invalid(message).with_hint(hint).at(path.span()))
        };
        match found {
            Ok(found) if found == temporary => {
                self.remove(key, temporary);
                Ok(())
            }
            Ok(true) => refuse(format!("\"{path}\" is a temporary {kind}"), "TEMPORARY "),
            _ if if_exists => Ok(()),
            Ok(false) => refuse(format!("\"{path}\" is not a temporary {kind}"), ""),
            Err(error) => Err(error),
        }
    }

    /// Forgets everything whose full name starts with `name`, but what is temporary.
    pub fn forget(&mut self, name: &[String]) {
        if let Ok(key) = <&Key>::try_from(name) {
            self.objects.remove(&(key.clone(), false));
            self.unreadable.remove(key);
            return;
        }
        self.catalogs.retain(|catalog, _| name != std::slice::from_ref(catalog));
        self.databases.retain(|database| !database.starts_with(name));
        self.objects.retain(|(key, temporary), _| *temporary || !key.starts_with(name));
        self.unreadable.retain(|key, _| !key.starts_with(name));
    }
}
