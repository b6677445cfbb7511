"""What lies around the packages: settings, compilers, the network, and an apply that was cut short."""

from dataclasses import replace

from envfix.collect.network import read_network
from envfix.collect.reading import Reading
from envfix.collect.settings import read_settings
from envfix.collect.toolchain import read_toolchain
from envfix.collect.variables import read_other_variables
from envfix.install.journal import unfinished_journal
from envfix.model.snapshot import Snapshot


def read_surroundings(reading: Reading) -> Snapshot:
    env = replace(
        reading.env,
        unfinished_journal=unfinished_journal(reading.python),
        settings=read_settings(reading),
        toolchain=read_toolchain(reading),
        other_variables=read_other_variables(reading.environ, reading.env.installed, reading.matrix),
    )
    return replace(env, network=read_network(replace(reading, env=env))) if reading.on_target else env
