"""The BentoML service, and how a bento is staged."""

import os

from bentoml._internal.utils.analytics.usage_stats import do_not_track

# A bare `bentoml serve` has asked, and cached the answer, before it imports the service.
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
do_not_track.cache_clear()
