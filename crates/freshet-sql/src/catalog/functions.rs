//! Users' functions. They are in no database, and a call finds one by its name in upper case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_data::{Error, Field, Result, SqlType};
use freshet_expr::{Expr, Module, UserFunction};

use super::Catalog;
use crate::lineage::Used;
use crate::syntax::ast::Name;
use crate::syntax::function::FunctionKind;

pub struct Function {
    pub name: String,
    pub temporary: bool,
    pub kind: FunctionKind,
    pub parameters: Vec<Field>,
    /// A shared function has none if what it calls was changed by force.
    pub body: Result<Body>,
    /// Itself, and the functions that it calls, directly or not.
    pub uses: BTreeSet<Used>,
    /// The statement that made it.
    pub text: String,
}

pub enum Body {
    /// Over a column for each parameter. The functions that it calls are already in it, so none can call itself.
    Sql(Expr),
    Wasm {
        function: UserFunction,
        result: SqlType,
        module: Module,
    },
}

#[derive(Clone, Default)]
pub struct Functions {
    pub by_name: BTreeMap<String, Arc<Function>>,
    /// The shared functions that have been dropped here.
    pub hidden: BTreeSet<String>,
    /// By id. Those of functions that have been dropped stay, since the body of another may call them.
    modules: BTreeMap<String, Module>,
}

impl Functions {
    pub fn modules(&self) -> impl ExactSizeIterator<Item = &Module> {
        self.modules.values()
    }

    pub fn put(&mut self, function: Function) {
        if let Ok(Body::Wasm { module, .. }) = &function.body {
            self.modules.insert(module.id.clone(), module.clone());
        }
        self.by_name.insert(function.name.clone(), function.into());
    }
}

impl std::fmt::Debug for Functions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.by_name.keys()).finish()
    }
}

impl Catalog {
    fn function_named(&self, name: &str) -> Option<&Function> {
        let shared = || self.shared.as_ref().filter(|_| !self.functions.hidden.contains(name))?.function_named(name);
        self.functions.by_name.get(name).map(Arc::as_ref).or_else(shared)
    }

    pub fn function(&self, name: &Name) -> Option<&Function> {
        self.scope(name.span).function_named(&name.text)
    }

    pub fn find_function(&self, name: &Name) -> Result<&Function> {
        self.function(name).ok_or_else(|| {
            let error = Error::invalid(format!("there is no user function \"{}\"", name.text));
            error.suggest(&name.text, self.function_names()).at(name.span)
        })
    }

    /// Every function that a name finds, in order of name.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        let layers = std::iter::once(self).chain(self.shared.as_deref());
        let names: BTreeSet<_> = layers.flat_map(|layer| layer.functions.by_name.keys()).collect();
        names.into_iter().filter_map(|name| self.function_named(name))
    }

    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.functions().map(|function| function.name.as_str())
    }

    /// Whether creating a function of that name would replace one.
    pub fn has_function(&self, name: &Name) -> bool {
        self.functions.by_name.contains_key(&name.text) || self.lasting && self.function(name).is_some()
    }

    /// A session has one set of functions of its own, temporary or not. Only a temporary one uncovers what it hid.
    pub fn drop_function(&mut self, name: &Name, temporary: bool, if_exists: bool) -> Result<()> {
        let hides = match self.functions.by_name.remove(&name.text) {
            Some(own) => !own.temporary,
            None if !temporary && self.function(name).is_some() => true,
            None if if_exists => false,
            None => {
                let error =
                    Error::invalid(format!("\"{}\" is not a temporary function", self.find_function(name)?.name));
                return Err(error.with_hint("write DROP FUNCTION").at(name.span));
            }
        };
        self.functions.hidden.extend(hides.then(|| name.text.clone()));
        Ok(())
    }
}
