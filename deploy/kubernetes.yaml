# Two daemons that serve one read-only volume, so each is a replica of the other. Trainers read
# emlio://emlio-0.emlio,emlio-1.emlio/train, with EMLIO_TOKEN from the same Secret:
#
#   kubectl create secret generic emlio --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: emlio
spec:
  clusterIP: None # clients choose among the daemons themselves
  publishNotReadyAddresses: true # and wait for one that is indexing
  selector:
    app.kubernetes.io/name: emlio
  ports:
    - name: emlio
      port: 7420
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: emlio
spec:
  serviceName: emlio
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: emlio
  template:
    metadata:
      labels:
        app.kubernetes.io/name: emlio
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: emlio
      containers:
        - name: emlio
          image: registry.example/emlio:latest # yours, built from deploy/Dockerfile
          command: [emlio, serve]
          args:
            - train=/data/train
            - val=/data/val
            - --listen=0.0.0.0:7420
            - --token-file=/etc/emlio/token
            - --index-dir=/var/cache/emlio
            - --metrics=0.0.0.0:7421
            - --log-format=json
          ports:
            - name: emlio
              containerPort: 7420
            - name: metrics
              containerPort: 7421
          # Fails while the data is indexed, so a rolling update waits for that.
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
          livenessProbe:
            tcpSocket:
              port: emlio
          resources:
            # No memory limit, since the page cache would count against it.
            requests:
              cpu: "2"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: token, mountPath: /etc/emlio, readOnly: true}
            - {name: index, mountPath: /var/cache/emlio}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: imagenet # yours, ReadOnlyMany
            readOnly: true
        - name: token
          secret:
            secretName: emlio
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: index
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
