import signal
import sys

import django

from tests.support.django_site.chat import application

django.setup()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with application(worker=True).sync():
    print("Ready", flush=True)
    signal.pause()
