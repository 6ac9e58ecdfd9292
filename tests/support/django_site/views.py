import json
import os

from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path

from tests.support.django_site.chat import application

blocking = application(worker=False).sync()


def ask(request, user):
    outcome = blocking.as_user("t1", user).ask(request.POST["message"])
    return JsonResponse({"status": outcome.status, "text": outcome.text, "served_by": os.getpid()})


def stream(request, user):
    client = blocking.as_user("t1", user)
    started = client.start_chat_stream(request.POST["message"])
    events = (item.event for item in client.subscribe(started.operation_id))
    return StreamingHttpResponse(json.dumps([event.type, event.model_dump(mode="json")]) + "\n" for event in events)


urlpatterns = [path("<user>/ask", ask), path("<user>/stream", stream)]
