"""Print, as JSON, the configuration and scripts that cloud-init makes of a file of user data."""

import json
import sys
import tempfile
from pathlib import Path

from cloudinit import handlers, helpers, user_data, util
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
from cloudinit.handlers.shell_script import ShellScriptPartHandler

with tempfile.TemporaryDirectory() as folder:
    paths = helpers.Paths({"cloud_dir": folder})
    scripts = Path(paths.get_ipath_cur("scripts"))
    config = CloudConfigPartHandler(paths)
    config.cloud_fn = f"{folder}/config"
    known = helpers.ContentHandlers()
    for handler in (config, ShellScriptPartHandler(paths)):
        known.register(handler)
        handlers.call_begin(handler, None, "once-per-instance")
    message = user_data.UserDataProcessor(paths).process(Path(sys.argv[1]).read_bytes())
    state = {"handlers": known, "data": None, "frequency": "once-per-instance", "excluded": []}
    handlers.walk(message, handlers.walker_callback, data=state)
    handlers.call_end(config, None, "once-per-instance")
    in_order = [path.read_text() for path in sorted(scripts.iterdir())]
    print(json.dumps({"config": util.read_conf(config.cloud_fn), "scripts": in_order}))
