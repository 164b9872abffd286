"""What to write in the place of functions that nbx cannot compile."""

import numpy as np

from nbx.tracing.dispatch import REWRITES

_ADVICE = {
    (np.eye, np.identity): "use a fixed shape",
}
REWRITES.update({function: text for group, text in _ADVICE.items() for function in group})
