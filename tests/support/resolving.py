"""Configs as the commands resolve them."""

import jaxuda
from jaxuda.api import prepare
from jaxuda.config.layers import resolve
from jaxuda.runs.resolve import adapt_layers, user_layers


def with_flags(settings, changes):
    return resolve(user_layers(settings, changes)).config


def with_adapts_defaults(keys):
    given = user_layers({}, keys)
    return resolve([*given, *adapt_layers(given)]).config


def prepare_run(config, changes, workdir):
    settings = jaxuda.get_config(config) if isinstance(config, str) else config
    return prepare(user_layers(settings, changes), [], workdir, dry_run=True)


def prepare_adapt(keys, workdir):
    given = user_layers({}, keys)
    return prepare(given, adapt_layers(given), workdir, dry_run=True)
